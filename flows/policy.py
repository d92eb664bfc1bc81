"""simulator → DQN → unseen episodes → policy"""

from nightmill import tasks
from nightmill.flows.engine.context import Result, RunContext
from nightmill.flows.engine.spec import FlowSpec, ReportSection, holds_no_users
from nightmill.lib.policy.settings import PolicySettings
from nightmill.lib.store.outputs import Output


def policy(context: RunContext[PolicySettings]) -> Result:
    """Train a DQN in simulation, and release it if it beats the policy in service."""
    tasks.policy.train_policy(context)
    return tasks.policy.evaluate_policy(context)


POLICY = FlowSpec(
    policy,
    PolicySettings,
    params=lambda settings, config: settings.params(config.folder),
    outputs={"policy_episodes": Output(), "policy_values": Output()},
    model="nightmill.lib.serving.policy",
    erase_from_model=holds_no_users,
    report=ReportSection("Policy", "policy.html", None),
)
