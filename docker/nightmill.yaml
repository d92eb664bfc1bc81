# Add these lines to your own nightmill.yaml.
workspace: /data/workspace
dask: ${NIGHTMILL_DASK}
servers:
  prefect_url: http://prefect:4200
  mlflow_url: http://mlflow:5000
  login: ${NIGHTMILL_LOGIN}
