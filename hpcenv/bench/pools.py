"""Results on their way to other people: with nothing that says who or where, or as CSV."""

import csv
import hmac
import io
import re
import statistics
from collections.abc import Callable, Sequence

from hpcenv.spec.bench import BenchResult, Pool, Stack

_LISTS = ("step_seconds", "forward_seconds", "warmup_seconds", "accuracies")


def anonymous(pool: Pool, salt: bytes, scrub: Callable[[str], str]) -> Pool:
    """A node keeps one alias in all of this user's exports, so that it can still be told from other nodes."""

    def alias(kind: str, *names: str | None) -> str:
        return f"{kind}-{hmac.new(salt, repr(names).encode(), 'sha256').hexdigest()[:6]}"

    def plain(text: str) -> str:
        return scrub(re.sub(r"(?<![\w.])[/~]\S*/", "", text))

    def hidden(result: BenchResult) -> BenchResult:
        def named(text: str) -> str:
            for host in filter(None, [result.node, result.cluster]):
                text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(host)}(?![A-Za-z0-9])", "<host>", text)
            return plain(text)

        own = {"environment": named(result.environment), "model": named(result.model), "anonymous": True}
        places = {"node": alias("node", result.cluster, result.node), "cluster": alias("cluster", result.cluster, None)}
        # An error may quote anything at all.
        return result.model_copy(update=own | places | {"job_id": None, "detail": ""})

    stacks = {
        key: Stack(
            packages={plain(name): plain(version) for name, version in stack.packages.items()},
            modules=tuple(map(plain, stack.modules)),
            variables={
                name: value if re.fullmatch(r"[\d.,]*", value) else "<hidden>"
                for name, value in stack.variables.items()
            },
            image=stack.image,
        )
        for key, stack in pool.stacks.items()
    }
    return Pool(stacks=stacks, results=tuple(one if one.anonymous else hidden(one) for one in pool.results))


def as_csv(results: Sequence[BenchResult]) -> str:
    """A row for each result, with means in place of its lists."""
    columns = [name for name in BenchResult.model_fields if name not in _LISTS]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*columns, "mean_step_seconds", "mean_forward_seconds", "train_accuracy", "test_accuracy"])
    for result in results:
        values, last = result.model_dump(mode="json"), result.accuracies[-1] if result.accuracies else None
        means = [statistics.fmean(times) if times else None for times in (result.step_seconds, result.forward_seconds)]
        cells = [*map(values.get, columns), *means, last and last.train_accuracy, last and last.test_accuracy]
        # A spreadsheet would run a cell that starts as a formula does.
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.lstrip()[:1] in tuple("=+-@") else cell for cell in cells
        )
    return text.getvalue()
