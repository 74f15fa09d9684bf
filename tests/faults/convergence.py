"""The end of a schedule: the faults stop, and the cluster must recover in bounded time.

The operator does only what the error messages advise: start a site that is not running, with `--replace` if it was
refused. A running site gets no help.
"""

import math

from tests.faults.context import require
from tests.faults.hosts import REFUSAL_CODES
from tests.faults.streams import compute_probability, sum_counts

_RECOVERY_TIMEOUT = 60
# A replacement that crashed before its snapshot holds the name for 15 s. Retransmissions and round trips follow.
_OPERATION_TIMEOUT = 30
_POLL_INTERVAL = 1.0


def check_convergence(cluster):
    context = cluster.context
    context.has_faults = False
    context.log_event("the faults stop")
    cluster.start_coordinator()
    _await_recovery(cluster)

    processes = [host.process for host in cluster.hosts if host.process]
    query = cluster.coordinator.send_query(_OPERATION_TIMEOUT)
    _wait_until(context, lambda: query.answer, _OPERATION_TIMEOUT, "an exact answer")
    true_counts = sum_counts(
        cohorts.weigh_counts(process.stream.counts, query.answer_tick)
        if (cohorts := query.answer_entries[process.host.name].cohorts)
        else process.stream.counts
        for process in processes
    )
    probability = compute_probability(true_counts, *query.states)
    is_exact = query.answer.epsilon == 0 and math.isclose(query.answer.probability, probability)
    require(is_exact, "The last exact answer must have epsilon 0 and the probability %g.", probability)

    for process in processes:
        process.request_close(math.inf)
    _wait_until(context, lambda: not any(process.is_running for process in processes), _OPERATION_TIMEOUT, "all closes")
    cluster.kill_coordinator()
    cluster.start_coordinator()
    counts = {name: tuple(record.share.counts.tolist()) for name, record in cluster.coordinator.records.items()}
    require(counts == {process.host.name: process.stream.counts for process in processes}, "Final counts: %s.", counts)


def _wait_until(context, condition, timeout, description):
    deadline = context.now + timeout
    while not condition():
        require(context.now < deadline, "%g s without faults did not bring %s.", timeout, description)
        context.advance_clock(_POLL_INTERVAL)


def _await_recovery(cluster):
    context = cluster.context
    # A client that keeps sending exact queries with too short a timeout must not prevent the recovery.
    has_polling_client = cluster.rates.latency > _POLL_INTERVAL / 2 and context.draw_boolean(0.5)
    context.statistics["workload: exact queries throughout the recovery"] += has_polling_client

    def poll_cluster():
        if has_polling_client:
            cluster.coordinator.send_query(cluster.rates.latency)
        recovered_names = [name for name in cluster.names if _recover_site(cluster, name)]
        if recovered_names != cluster.names:
            return False
        answer = cluster.coordinator.send_query().answer
        return answer.epsilon is not None and not answer.stale_sites

    _wait_until(context, poll_cluster, _RECOVERY_TIMEOUT, "current records, a bound and no stale site")


def _recover_site(cluster, name):
    """Return whether the name is removed, or has one process whose events are all on record."""
    hosts = [host for host in cluster.hosts if host.name == name and not host.is_discarded]
    processes = [host.process for host in hosts if host.process]
    entry = cluster.ledger.get_entry(name)
    if not processes:
        if entry.state == "absent" and hosts[-1].exit_reason == "removed":
            return True
        hosts[-1].start_process(replace=hosts[-1].exit_reason in REFUSAL_CODES)
        return False
    for process in processes:
        process.read_file()
    [process, *other_processes] = processes
    is_current = entry.state == "open" and entry.report.process is process and entry.stream == process.stream
    return is_current and not other_processes and not process.is_closing
