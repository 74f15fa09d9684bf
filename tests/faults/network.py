"""A network that loses, duplicates, delays and reorders frames, and partitions either direction of a link."""

import itertools

# The longest delays exceed the life of most processes.
_MAX_DELAYS = [0.5, 3, 3, 20, 80]


class Link:
    """The path between one site host and the coordinator.

    A frame in transit reaches whichever process runs at its destination on arrival, which a real socket would not
    allow. A frame that the coordinator sends to an earlier connection's route is dropped.
    """

    def __init__(self, host):
        self.host = host
        self.route = None
        self.partition_end_times = {"up": 0.0, "down": 0.0}


class FakeNetwork:
    def __init__(self, context, rates):
        self._context = context
        self._rates = rates
        self._links_by_route = {}
        self._route_numbers = itertools.count()
        self._frame_numbers = itertools.count()
        self._last_delivered_numbers = {}

    def assign_route(self, link):
        self._links_by_route.pop(link.route, None)
        link.route = b"route-%d" % next(self._route_numbers)
        self._links_by_route[link.route] = link

    def send_up(self, link, frame, receive_frame):
        self._send_frame(link, "up", receive_frame, (link.route, frame))

    def send_down(self, route, frame):
        if link := self._links_by_route.get(route):
            self._send_frame(link, "down", link.host.receive_frame, (frame,))
        else:
            self._context.statistics["fault: frame sent to an obsolete route"] += 1

    def _send_frame(self, link, direction, receive_frame, arguments):
        context, rates = self._context, self._rates
        if context.has_faults and context.now < link.partition_end_times[direction]:
            context.statistics["fault: frame lost in a partition"] += 1
            return
        delivery = (link, direction), next(self._frame_numbers), receive_frame, arguments
        if context.draw_fault(rates.duplication):
            context.statistics["fault: frame duplicated"] += 1
            self._delay_frame(delivery)
        if context.draw_fault(rates.loss):
            context.statistics["fault: frame lost"] += 1
        elif context.draw_fault(rates.delay):
            context.statistics["fault: frame delayed"] += 1
            self._delay_frame(delivery)
        else:
            context.call_later(rates.latency, self._deliver_frame, *delivery)

    def _delay_frame(self, delivery):
        def deliver_during_faults():
            if self._context.has_faults:
                self._deliver_frame(*delivery)

        rng = self._context.rng
        self._context.call_later(self._rates.latency + rng.uniform(0, rng.choice(_MAX_DELAYS)), deliver_during_faults)

    def _deliver_frame(self, channel, frame_number, receive_frame, arguments):
        if frame_number < self._last_delivered_numbers.get(channel, 0):
            self._context.statistics["fault: frame reordered"] += 1
        else:
            self._last_delivered_numbers[channel] = frame_number
        receive_frame(*arguments)
