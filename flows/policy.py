"""simulator → DQN → unseen episodes → policy"""

from nightmill import tasks
from nightmill.flows.engine.context import Result, RunContext
from nightmill.flows.engine.spec import FlowSpec, holds_no_users
from nightmill.lib.policy.settings import PolicySettings
from nightmill.lib.report.section import ReportSection, Trend
from nightmill.lib.store.outputs import Output


def policy(context: RunContext[PolicySettings]) -> Result:
    """Train a DQN in simulation, and release it if it beats the policy in service."""
    environment = tasks.policy.open_simulator(context)
    trainings = tasks.policy.train_policy(context, environment)
    compare = context.settings.preset == "tuned" and context.settings.compare_textbook
    textbook = tasks.policy.train_textbook(context, environment, trainings[0]) if compare else []
    tasks.policy.write_model(context, environment, trainings, textbook)
    evaluation = tasks.policy.evaluate_policy(context, environment)
    return tasks.policy.write_evaluation(context, evaluation)


POLICY = FlowSpec(
    policy,
    PolicySettings,
    params=lambda settings, config: settings.params(config.folder),
    outputs={"policy_episodes": Output(), "policy_values": Output()},
    model="nightmill.lib.serving.policy",
    erase_from_model=holds_no_users,
    report=ReportSection("Policy", "policy.html", None, Trend("Policy's return", "mean_return")),
)
