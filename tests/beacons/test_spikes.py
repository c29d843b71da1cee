"""The detector that the cpu, load, memory, disk and network beacons share."""

import random
import statistics

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from sentinel.beacons.library._spikes import SpikeSettings, State, levels, step

FIXED = SpikeSettings(threshold=80, clear=60, duration=30, window=3600, warm_up=600, margin=10)
LEARNED = replace(FIXED, threshold=None, clear=None)

#: Long runs, because single random values would seldom last long enough to matter.
series = st.lists(st.tuples(st.integers(0, 100), st.integers(1, 12)), max_size=30).map(
    lambda runs: [value for value, length in runs for _ in range(length)]
)
policies = st.sampled_from([FIXED, LEARNED, replace(FIXED, baseline=True, duration=0)])


def run(policy, values, every=10, state=None, start=0):
    state, turns = state or State(), []
    for index, value in enumerate(values, start):
        state, turn = step(policy, state, value, index * every)
        if turn:
            turns.append((index, turn))
    return state, turns


def test_ten_minutes_over_the_threshold_is_one_spike_and_one_recovery():
    values = [10] * 60 + [95] * 600 + [10] * 60
    assert run(FIXED, values, every=1)[1] == [(90, "spike"), (690, "recovered")]


def test_hovering_at_the_threshold_does_not_flap():
    assert run(FIXED, [85] * 4 + ([75] * 10 + [85] * 10) * 20)[1] == [(3, "spike")]


def test_short_bursts_are_no_spike():
    assert run(FIXED, [100, 100, 100, 0] * 50)[1] == []


@pytest.mark.parametrize("later", [3600, -3600])
def test_downtime_and_clock_jumps_do_not_count_as_duration(later):
    state, _ = step(FIXED, State(), 95, 10_000)
    assert step(FIXED, state, 95, 10_000 + later)[1] is None


@given(series)
def test_it_turns_exactly_when_the_last_samples_all_lie_beyond_the_level(values):
    expected, spiking = [], False
    for index in range(3, len(values)):
        last = values[index - 3 : index + 1]
        if max(last) <= 60 if spiking else min(last) > 80:
            spiking = not spiking
            expected.append((index, "spike" if spiking else "recovered"))
    assert run(FIXED, values)[1] == expected


@given(policies, series)
def test_spikes_and_recoveries_alternate_and_clearing_is_lower(policy, values):
    state, turns = run(policy, [20] * 70 + values)
    assert [turn for _, turn in turns] == (["spike", "recovered"] * len(turns))[: len(turns)]
    assert levels(policy, state).clear < levels(policy, state).threshold


@given(policies, series, series)
def test_a_restart_changes_nothing(policy, first, second):
    first = [20] * 70 + first
    state, early = run(policy, first)
    stored = msgspec.json.decode(msgspec.json.encode(state), type=State)
    late = run(policy, second, state=stored, start=len(first))[1]
    assert early + late == run(policy, first + second)[1]


@pytest.mark.parametrize("seed", range(5))
def test_a_baseline_ignores_noise_and_sees_a_lasting_rise(seed):
    noise = random.Random(seed)
    calm = [noise.gauss(30, 5) for _ in range(2000)]
    state, turns = run(LEARNED, calm)
    assert turns == []
    assert state.mean == pytest.approx(statistics.fmean(calm), abs=1)
    assert state.variance**0.5 == pytest.approx(5, abs=1)
    after, turns = run(LEARNED, [70] * 300 + [30] * 4, state=state, start=2000)
    assert turns == [(2003, "spike"), (2303, "recovered")]
    assert after.mean == pytest.approx(state.mean, abs=0.1)


def test_nothing_fires_while_it_learns_but_a_fixed_threshold():
    values = [0] * 20 + [90] * 20
    assert run(LEARNED, values)[1] == []
    assert run(replace(FIXED, baseline=True), values)[1] == [(23, "spike")]


def test_a_level_that_outlasts_the_window_becomes_normal():
    (_, (index, turn)) = run(LEARNED, [10] * 100 + [60] * 2000)[1]
    assert (turn, index > 100 + 360) == ("recovered", True)
