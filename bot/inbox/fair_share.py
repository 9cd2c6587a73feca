"""Divides a process's worker slots fairly among the partitions that are due."""

from collections import Counter, OrderedDict

type _PartitionsByOwner = OrderedDict[str, OrderedDict[str, None]]
"""The inner dictionary is an ordered set of partition names."""


class FairShareQueue:
    """Serves workspaces round-robin, the owners in each round-robin, and an owner's partitions in arrival order.

    One owner gets at most a quarter of the slots. One workspace gets up to nine tenths, as it is often the only one.
    """

    def __init__(self, slot_count: int) -> None:
        self._free_slot_count = slot_count
        self._max_slots_per_owner = max(1, slot_count // 4)
        self._max_slots_per_workspace = max(1, slot_count - max(1, slot_count // 10))
        self._slots_by_owner: Counter[str] = Counter()
        self._slots_by_workspace: Counter[str] = Counter()
        self._waiting_by_workspace: OrderedDict[str, _PartitionsByOwner] = OrderedDict()

    @property
    def is_full(self) -> bool:
        return not self._free_slot_count

    @property
    def has_waiting_partitions(self) -> bool:
        return bool(self._waiting_by_workspace)

    def has_capacity(self, owner: str) -> bool:
        return (
            self._has_workspace_capacity(_parse_workspace(owner))
            and self._slots_by_owner[owner] < self._max_slots_per_owner
        )

    def add(self, partition: str, owner: str) -> None:
        partitions_by_owner = self._waiting_by_workspace.setdefault(_parse_workspace(owner), OrderedDict())
        partitions_by_owner.setdefault(owner, OrderedDict())[partition] = None

    def acquire_slot(self) -> tuple[str, str] | None:
        """Assign a slot to the next eligible partition, and return (partition, owner), or None if there is none."""
        owner = self._find_next_owner()
        if owner is None:
            return None
        # Removing and reinserting moves the workspace and the owner to the end of their rotations.
        workspace = _parse_workspace(owner)
        partitions_by_owner = self._waiting_by_workspace.pop(workspace)
        partitions = partitions_by_owner.pop(owner)
        partition, _ = partitions.popitem(last=False)
        if partitions:
            partitions_by_owner[owner] = partitions
        if partitions_by_owner:
            self._waiting_by_workspace[workspace] = partitions_by_owner
        self._adjust_slot_counts(owner, 1)
        return partition, owner

    def release_slot(self, owner: str) -> None:
        self._adjust_slot_counts(owner, -1)

    def _find_next_owner(self) -> str | None:
        if self.is_full:
            return None
        # Only a few owners or workspaces can be at their limit at once, so the search is short.
        for workspace, partitions_by_owner in self._waiting_by_workspace.items():
            if self._has_workspace_capacity(workspace):
                for owner in partitions_by_owner:
                    if self.has_capacity(owner):
                        return owner
        return None

    def _has_workspace_capacity(self, workspace: str) -> bool:
        return not self.is_full and self._slots_by_workspace[workspace] < self._max_slots_per_workspace

    def _adjust_slot_counts(self, owner: str, delta: int) -> None:
        self._free_slot_count -= delta
        for counter, name in ((self._slots_by_owner, owner), (self._slots_by_workspace, _parse_workspace(owner))):
            counter[name] += delta
            if not counter[name]:
                del counter[name]


def _parse_workspace(owner: str) -> str:
    """Return `PLATFORM:WORKSPACE` from an owner of the form `PLATFORM:WORKSPACE:USER`."""
    return ":".join(owner.split(":")[:2])
