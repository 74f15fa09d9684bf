"""The random actions of one schedule: events, queries, and the faults that an operator or a machine causes."""

from streambn.protocol.requests import RemoveCall, RetireCall
from tests.faults.disks import FakeDisk
from tests.faults.streams import draw_batch

_ACTION_COUNT = 90
_MEAN_PAUSES = [0.02, 0.3, 0.3, 3]


class Workload:
    def __init__(self, cluster):
        self._cluster = cluster
        self._context = cluster.context
        self._rng = cluster.context.rng
        self._site_backups = []
        self._coordinator_backup = None

    def run_actions(self):
        weights = {self._add_events: 50, self._flush_site: 6, self._send_query: 6, self._back_up_directories: 3}
        optional_weights = {
            self._send_exact_queries: 4,
            self._record_history: 3,
            self._stream_events: 0.4,
            self._close_site: 3,
            self._kill_site: 2,
            self._reconnect_site: 2,
            self._partition_link: 2,
            self._wait_through_partition: 0.7,
            self._restart_coordinator: 2,
            self._revert_coordinator_directory: 0.7,
            self._start_backup: 2.5,
            self._start_second_site: 2,
            self._replace_site: 2,
            self._retire_site: 2,
            self._remove_site: 1.5,
        }
        if self._cluster.clock.half_life and self._context.draw_boolean(0.5):
            optional_weights |= {self._step_wall_clock: 2.5, self._step_site_clock: 2}
            optional_weights[self._restart_after_long_downtime] = 0.7
        weights |= {action: weight * self._rng.choice([0, 1, 2]) for action, weight in optional_weights.items()}
        for action in self._rng.choices(list(weights), list(weights.values()), k=_ACTION_COUNT):
            self._context.advance_clock(self._rng.expovariate(1 / self._rng.choice(_MEAN_PAUSES)))
            action(self._rng.choice([host for host in self._cluster.hosts if not host.is_discarded]))
        if self._context.draw_boolean(0.25):
            self._start_rival_sites(self._rng.choice(self._cluster.names))

    def _add_events(self, host):
        batch = draw_batch(self._rng)
        if host.file is not None:
            self._context.statistics["workload: batch appended to a file"] += 1
            host.file.append(batch)
            if host.process:
                host.process.read_file()
        elif host.process and host.process.accepts_events:
            self._context.statistics["workload: batch written to a pipe"] += 1
            host.process.add_batch(batch)

    def _stream_events(self, host):
        """Add batches for longer than a heartbeat, with gaps that are too short to count as idle time."""
        for _ in range(30):
            self._add_events(host)
            self._context.advance_clock(0.2)

    def _flush_site(self, host):
        if host.process and host.process.accepts_events:
            host.process.request_flush()

    def _close_site(self, host):
        if host.process and host.process.accepts_events:
            host.process.request_close(self._rng.choice([0.5, 5, 30]))

    def _kill_site(self, host):
        host.kill_process()

    def _reconnect_site(self, host):
        if host.process:
            self._context.count_event("fault: route changed", host.label)
            host.process.handle_connection()

    def _partition_link(self, host):
        directions = self._rng.choice([["up"], ["down"], ["up", "down"]])
        duration = self._rng.uniform(0, self._rng.choice([5, 25, 60, 60]))
        self._context.count_event(f"fault: partition {' and '.join(directions)}", host.label, duration)
        host.link.partition_end_times |= dict.fromkeys(directions, self._context.now + duration)

    def _wait_through_partition(self, host):
        """Suspend the other actions, which would end most epochs before a long partition does."""
        self._partition_link(host)
        self._context.advance_clock(max(host.link.partition_end_times.values()) - self._context.now)

    def _send_query(self, host, exact_timeout=None):
        if self._cluster.coordinator:
            self._cluster.coordinator.send_query(exact_timeout)

    def _send_exact_queries(self, host):
        """Sometimes a second query follows more events, so that it arrives while the first one waits."""

        def add_events_and_query():
            if self._context.has_faults:
                self._add_events(host)
                self._send_query(host, 20)

        self._send_query(host, self._rng.choice([0.3, 5, 20]))
        if self._context.draw_boolean(0.5):
            self._context.call_later(self._rng.uniform(0, 5 * self._cluster.rates.latency), add_events_and_query)

    def _record_history(self, host):
        if self._cluster.coordinator:
            self._cluster.coordinator.request_history_record(self._rng.choice([0.3, 5, 20]))

    def _restart_coordinator(self, host):
        if self._cluster.coordinator and self._context.draw_boolean(0.4):
            self._cluster.coordinator.shut_down()
        self._cluster.kill_coordinator()
        if self._context.draw_boolean(0.5):
            self._cluster.change_settings()

    def _step_wall_clock(self, host):
        step = self._rng.uniform(-1, 1) * self._rng.choice([3, 30, 1e5])
        self._context.count_event(f"fault: wall clock stepped {'forward' if step > 0 else 'back'}", step)
        self._cluster.clock.wall_offset += step
        self._cluster.clock.has_stepped = True

    def _step_site_clock(self, host):
        step = self._rng.uniform(-1, 1) * self._rng.choice([30, 1e5])
        self._context.count_event("fault: site clock stepped", host.label, step)
        host.wall_offset += step
        self._cluster.clock.has_stepped = True

    def _restart_after_long_downtime(self, host):
        """The coordinator takes the step for downtime, in which every weight underflows."""
        self._cluster.kill_coordinator()
        self._cluster.clock.wall_offset += 2000 * self._cluster.clock.half_life
        self._cluster.clock.has_stepped = True

    def _back_up_directories(self, host):
        self._context.log_event("backup of the coordinator and", host.label, host.committed_stream.counts)
        self._site_backups.append((host, host.disk.create_copy(), host.committed_stream))
        cluster = self._cluster
        disk, histories = cluster.coordinator_disk.create_copy(), cluster.ledger.copy_histories()
        self._coordinator_backup = disk, histories, cluster.clock.stored_position

    def _revert_coordinator_directory(self, host):
        self._cluster.kill_coordinator()
        is_restored = self._coordinator_backup and self._context.draw_boolean(0.5)
        self._context.count_event(f"fault: coordinator directory {'restored' if is_restored else 'lost'}")
        disk, histories, position = self._coordinator_backup if is_restored else (FakeDisk(), {}, None)
        self._cluster.clock.stored_position = position
        self._cluster.coordinator_disk = disk.create_copy()
        self._cluster.ledger.restore_histories(histories)

    def _start_backup(self, host):
        """Run a backup of a site directory, either instead of the original or beside it."""
        if not self._site_backups or self._context.draw_boolean(0.2):
            self._back_up_directories(host)
        original, disk, stream = self._rng.choice(self._site_backups[-3:])
        is_restored = self._context.draw_boolean(0.5)
        self._context.count_event(f"fault: site directory {'restored' if is_restored else 'copied'}", original.label)
        if is_restored:
            original.is_discarded = True
            original.kill_process()
        # A backup that predates the first commit is empty, so it becomes another incarnation.
        self._cluster.permit_refusals(original.name, "diverged", "name_conflict")
        self._cluster.copied_names.add(original.name)
        copy = self._cluster.add_host(original.name, original)
        copy.disk, copy.committed_stream, copy.wall_offset = disk.create_copy(), stream, original.wall_offset
        copy.start_process()
        self._add_events(copy)

    def _start_second_site(self, host):
        self._context.count_event("fault: second site under a known name", host.name)
        self._cluster.permit_refusals(host.name, "name_conflict")
        self._cluster.add_host(host.name).start_process(replace=self._context.draw_boolean(0.5))

    def _start_rival_sites(self, name):
        """Start replacements that end each other's epochs, just before the faults that could separate them stop."""
        for _ in range(3):
            self._cluster.add_host(name).start_process(replace=True)
            self._context.advance_clock(self._rng.uniform(0, self._cluster.rates.latency))

    def _replace_site(self, host):
        host.kill_process()
        host.start_process(replace=True)

    def _retire_site(self, host):
        self._send_admin_call(RetireCall(host.name))

    def _remove_site(self, host):
        self._cluster.permit_refusals(host.name, "removed")
        self._send_admin_call(RemoveCall(host.name))

    def _send_admin_call(self, call):
        if self._cluster.coordinator and call.name in self._cluster.coordinator.records:
            self._cluster.coordinator.send_admin_call(call)
