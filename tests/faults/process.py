"""What a simulated site and a simulated coordinator share: a timer, and crashes between instructions."""

import itertools
import math
import random

_WRITE_CRASH_FACTOR = 3


class Process:
    """A subclass provides `machine`, `write_types`, `perform_instruction` and `handle_timer`."""

    def __init__(self, context, kind, label, crash_rate, handle_exit):
        self.context = context
        self.label = label
        self.rng = random.Random(context.rng.getrandbits(64))
        self.is_running = True
        self._kind = kind
        self._crash_rate = crash_rate
        self._handle_exit = handle_exit
        self._deadline = math.inf

    def __str__(self):
        return self.label

    def stop(self, reason):
        if self.is_running:
            self.is_running = False
            self.context.count_event(f"{self._kind} exit: {reason}", self)
            self._handle_exit(reason)

    def perform_instructions(self, instructions):
        """Perform the instructions in order, unless the process crashes before, between or after them."""
        for previous, instruction in itertools.pairwise([None, *instructions, None]):
            if isinstance(instruction, self.write_types):
                position, factor = "before a write", _WRITE_CRASH_FACTOR
            elif isinstance(previous, self.write_types):
                position, factor = "after a write", _WRITE_CRASH_FACTOR
            else:
                position, factor = "at another instruction", bool(instructions)
            if self.context.draw_fault(factor * self._crash_rate):
                self.stop(f"crash {position}")
                return
            if instruction is not None:
                self.perform_instruction(instruction)
        self.schedule_timer()

    def schedule_timer(self):
        deadline = self.machine.get_deadline()
        if deadline < self._deadline:
            self._deadline = deadline
            self.context.call_at(deadline, self._fire_timer, deadline)

    def _fire_timer(self, deadline):
        if self.is_running and deadline == self._deadline:
            self._deadline = math.inf
            if self.context.now >= self.machine.get_deadline():
                self.handle_timer()
            else:
                self.perform_instructions([])
