from nightmill.lib.tracking.experiment import open_experiment


def test_names_that_mlflow_does_not_allow_stay_apart(project):
    names = ["cpu %", "cpu #", "cpu _", "ताप", "तीप", "..", "a/../b", "x" * 300, "x" * 301]
    with open_experiment(project.workspace, "test").start_run("detect", {}) as run:
        run.log_params({name: number for number, name in enumerate(names)})
        run.log_metrics({name: number for number, name in enumerate(names)})
    logged = project.mlflow.get_run(run.run_id).data
    assert sorted(map(int, logged.params.values())) == sorted(logged.metrics.values()) == list(range(len(names)))
    assert logged.params["cpu _"] == "2"
