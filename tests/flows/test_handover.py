from nightmill.flows.engine import handover


def test_what_a_flow_leaves_is_taken_once_and_only_for_the_same_inputs():
    for wanted, found in (("tonight", "sources"), ("last night", None)):
        handover.leave("train", "tonight", "sources")
        handover.drop_all_but("train")
        assert handover.take("train", wanted) == found
        assert handover.take("train", "tonight") is None


def test_any_other_flow_lets_it_go(segmented):
    handover.leave("train", "tonight", "sources")
    segmented.run("ingest")
    assert handover.take("train", "tonight") is None
