"""Which instance types a run is asked for, and which of them come from a reservation."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from pipeline.clouds.aws import client
from pipeline.clouds.aws.client import Aws
from pipeline.clouds.aws.reservations import CapacityReservation, read_reservation
from pipeline.errors import HostError, InputError
from pipeline.formats.pools import Pool
from pipeline.formats.settings.smoke import SmokeSettings
from pipeline.host.retries import poll_until

# How long an instance that has ended may keep its place. A large one takes minutes to shut down.
RELEASE_MINUTES = 20


@dataclass(frozen=True)
class RequestedCapacity:
    types: tuple[str, ...]
    # By instance type.
    reservations: dict[str, CapacityReservation]


def requested_capacity(
    cloud: Aws, settings: SmokeSettings, pools: Sequence[Pool]
) -> RequestedCapacity:
    """Join what the flags and the pools ask for. `--reservation` comes before a pool's."""
    types = [*settings.instance_type, *(name.lower() for pool in pools for name in pool.machines)]
    reservations: dict[str, CapacityReservation] = {}
    for pool in () if settings.reservation else pools:
        if pool.reservation:
            reservation = read_reservation(cloud, pool.reservation)
            _require_type(reservation, [pool.machine.lower()], f"pool {pool.name} has")
            reservations.setdefault(reservation.instance_type, reservation)
    if settings.reservation:
        if settings.spot:
            raise InputError("a spot instance cannot use --reservation", "Drop one of the two.")
        reservation = read_reservation(cloud, settings.reservation)
        # Any other type would be bought on demand, which this flag is meant to prevent.
        _require_type(reservation, types, "this run also asks for")
        types.append(reservation.instance_type)
        reservations[reservation.instance_type] = reservation
    return RequestedCapacity(tuple(dict.fromkeys(types)), reservations)


def _require_type(reservation: CapacityReservation, types: Sequence[str], asker: str) -> None:
    if others := sorted(set(types) - {reservation.instance_type}):
        raise InputError(
            f"{reservation.id} is for {reservation.instance_type}, and {asker} {', '.join(others)}",
            "A reservation is for one instance type. Correct the type, or the reservation's id.",
        )


class ReservationQueue:
    """Lets a run's launches into one reservation in turn. Its other places may be production's."""

    def __init__(self, cloud: Aws, reservation: str) -> None:
        self._cloud = cloud
        self._id = reservation
        self._lock = threading.Lock()
        self._was_used = False

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Wait for the launch before, and for its place. Raise `HostError` if there is none."""
        with self._lock:
            reservation = poll_until(
                self._read,
                is_done=lambda now: bool(now.available) or now.state != "active",
                pause_seconds=client.POLL_SECONDS,
                timeout_seconds=RELEASE_MINUTES * 60 if self._was_used else 0,
            )
            # Only a place that this run has held is worth waiting for.
            self._was_used = reservation.state == "active" and bool(reservation.available)
            if reservation.state != "active":
                raise HostError(f"the reservation {self._id} is {reservation.state}")
            if not reservation.available:
                raise HostError(f"the reservation {self._id} has no room for another instance")
            yield

    def _read(self) -> CapacityReservation:
        try:
            return read_reservation(self._cloud, self._id)
        except InputError as error:
            # It was there when the run began.
            raise HostError(error.message) from None
