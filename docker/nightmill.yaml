# Add these lines to your own nightmill.yaml.
workspace: /data/workspace
dask: ${NIGHTMILL_DASK}
servers:
  prefect_url: http://prefect:4200
  mlflow_url: http://mlflow:5000
  prefect_ui_url: ${NIGHTMILL_PREFECT_UI}
  mlflow_ui_url: ${NIGHTMILL_MLFLOW_UI}
  login: ${NIGHTMILL_LOGIN}
