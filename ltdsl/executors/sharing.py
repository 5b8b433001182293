"""An executor's workers, if there is one. Their modules load only then."""

from contextlib import AbstractContextManager, nullcontext

from ltdsl.engine.context import Context, Workers


def shared(executor: object, context: Context) -> AbstractContextManager[Workers | None]:
    if executor is None:
        return nullcontext()
    from ltdsl.executors.workers import working

    return working(executor, context)
