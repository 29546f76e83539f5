"""Messages that wait for the agent."""

from collections.abc import Callable

from pi_core.agent.records import QueueUpdate
from pi_core.events import Delivery, Event
from pi_core.messages import Message, text_of
from pi_core.settings import QueueMode


class Queues:
    def __init__(self, publish: Callable[[Event], None]) -> None:
        self._publish = publish
        self.steering_mode: QueueMode = "one-at-a-time"
        self.follow_up_mode: QueueMode = "one-at-a-time"
        self._waiting: dict[Delivery, list[Message]] = {"steer": [], "followUp": []}
        # What last left a queue.
        self._taken: list[Message] = []
        self._passive: list[Message] = []
        self._for_next_prompt: list[Message] = []

    def __len__(self) -> int:
        return len(self._waiting["steer"]) + len(self._waiting["followUp"])

    def set_mode(self, delivery: Delivery, mode: QueueMode) -> None:
        if delivery == "steer":
            self.steering_mode = mode
        else:
            self.follow_up_mode = mode

    def texts(self) -> QueueUpdate:
        """What the user has queued."""
        return QueueUpdate(
            *([text_of(m.content) for m in queue if m.role == "user"] for queue in self._waiting.values())
        )

    def add(self, delivery: Delivery, message: Message) -> None:
        self._waiting[delivery].append(message)
        if message.role == "user":
            self._publish(self.texts())

    def take(self, delivery: Delivery) -> list[Message]:
        queue = self._waiting[delivery]
        mode = self.steering_mode if delivery == "steer" else self.follow_up_mode
        taken = queue[: None if mode == "all" else 1]
        del queue[: len(taken)]
        self._taken = taken or self._taken
        return taken

    def delivering(self, message: Message) -> None:
        """Front ends hear that a message has left its queue just before it starts."""
        if message.role == "user" and any(message is taken for taken in self._taken):
            self._publish(self.texts())

    def add_passive(self, message: Message) -> None:
        """Store it at the next break between turns, without asking for a reply."""
        self._passive.append(message)

    def take_passive(self) -> list[Message]:
        taken, self._passive = self._passive, []
        return taken

    def add_to_next_prompt(self, message: Message) -> None:
        self._for_next_prompt.append(message)

    def take_for_next_prompt(self) -> list[Message]:
        taken, self._for_next_prompt = self._for_next_prompt, []
        return taken

    def clear(self) -> QueueUpdate:
        """Empty the steering and follow-up queues, and give back what the user had put there."""
        texts = self.texts()
        if len(self):
            self._waiting = {"steer": [], "followUp": []}
            self._publish(self.texts())
        return texts

    def reset(self) -> None:
        """Nothing carries over into another session."""
        self.clear()
        self._passive, self._for_next_prompt = [], []
