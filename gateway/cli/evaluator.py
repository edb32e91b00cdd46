"""`understudy evaluator`."""

from understudy.gateway.cli.common import PolicyOption
from understudy.gateway.cli.running import run_until_stopped, shared_metrics


def evaluator(
    *, policy: PolicyOption = None, host: str = "127.0.0.1", admin_port: int | None = None
) -> None:
    """Run the evaluator alone, for gateways started with --no-evaluator.

    Parameters
    ----------
    host
        The address of the admin port.
    admin_port
        Serve /metrics here.
    """
    with shared_metrics():
        from understudy.evaluation.store.database import Store
        from understudy.gateway.processes.http import listen
        from understudy.gateway.processes.lone_evaluator import run_alone
        from understudy.gateway.readiness import check_environment
        from understudy.gateway.settings import load_project

        project = load_project(policy)
        check_environment(project.policy)
        store = Store(project.store_url)
        listener = None if admin_port is None else listen(host, admin_port, "--admin-port")
        print(
            f"Evaluating {', '.join(project.policy.routes) or 'no routes'} in {store}", flush=True
        )
        run_until_stopped(lambda: run_alone(project, store, listener))
