from memory.domain.ids import RecordRef
from tests.support.factories import make_turn


def test_a_record_ref_round_trips_when_its_id_contains_colons():
    ref = make_turn("hello", id="C1:17.5:answer").ref
    assert str(ref) == "turn:C1:17.5:answer"
    assert RecordRef.parse(str(ref)) == ref == RecordRef("turn", "C1:17.5:answer")
