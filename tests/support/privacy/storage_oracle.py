"""Checks each change between two snapshots of storage, and each review request. It imports no product code."""

import json
import re
from collections import defaultdict

from tests.support.privacy.erasure_rules import ANSWER_LABEL_PATTERN, BOT_KINDS, ExpectedErasure, collect_canaries
from tests.support.privacy.oracle import find_canaries

MAX_RECORDS_PER_REVIEW = 200
_RECORD_ID_PATTERN = re.compile(r'\bid(?:=|": ?)"(\w+)"')
"""The id beside a record's text. An action's outcome names its message too, but without the text."""


class StorageOracle:
    """Adds its violations and counts to those of `oracle`, a `PrivacyOracle`."""

    def __init__(self, oracle):
        self._oracle = oracle
        self.records = []
        """The `StoredRecord`s of the latest snapshot."""
        self.allowed_fact_texts = set()
        """What a tool, a button or a command may have stored since that snapshot."""
        self.undone_turn_ids = set()
        """The messages whose fact was undone, so that nothing more may be learned from them."""
        self.kept_ids = set()
        """The withheld records that a member has released since that snapshot."""
        self.erasure = ExpectedErasure()
        """The erasure in progress."""
        self._erased_answer_labels = set()
        self._reviewed_texts = defaultdict(set)
        self._traced_texts = set()
        self._surviving_ids = set()

    def check_snapshot(self, records):
        """Compare `records` with the previous snapshot, given `self.erasure`, and then end that erasure."""
        old_keys, new_keys = ({record.key for record in each} for each in (self.records, records))
        self._check_removals(new_keys)
        added_records = [record for record in records if record.key not in old_keys]
        self.records = records
        for record in added_records:
            self._check_addition(record)
        self._check_sources(added_records)
        for token in self.erasure.erased_canaries:
            self._oracle.canaries[token].is_erased = True
        self.erasure = ExpectedErasure()
        self.allowed_fact_texts.clear()
        self.kept_ids.clear()
        for texts in self._reviewed_texts.values():
            self._oracle.counts["reviews of over 100 records" if len(texts) > 100 else "smaller reviews"] += 1
        self._reviewed_texts.clear()

    def check_decided_state(self):
        """Check that nothing is withheld or holds an erased canary. Call it when every member has decided."""
        for record in self.records:
            if record.is_withheld:
                self._add_violation("withheld: no member was offered", record)
            if tokens := self.select_erased(record.canaries):
                self._add_violation(f"erased: {sorted(tokens)} remained in", record)
        for canary in self._oracle.canaries.values():
            canary.is_erasure_finished = canary.is_erased

    def count_surviving_records(self):
        for kind, _ in {(record.kind, record.id) for record in self.records}:
            self._oracle.counts[f"records at the end: {kind}"] += 1

    def select_erased(self, tokens):
        return {token for token in tokens if self._oracle.canaries[token].is_erased}

    def check_prompt(self, context, text):
        """Check that `text`, a request other than a review, has no withheld record and no erased answer."""
        labels = set(ANSWER_LABEL_PATTERN.findall(text))
        for label in labels & self._erased_answer_labels:
            self._oracle.violations.append(f"erased: the answer {label!r} reappeared in {context}")
        prompt_ids = set(_RECORD_ID_PATTERN.findall(text))
        usable_ids = self.kept_ids | {record.id for record in self.records if not record.is_withheld}
        for record in self.records:
            if record.is_withheld and record.id not in usable_ids:
                self._oracle.counts["withheld records checked against a prompt"] += 1
                if record.display_id in prompt_ids or (record.kind == "answer" and _get_label(record) in labels):
                    self._add_violation(f"withheld: {context} received", record)

    def check_review(self, data):
        """Check `data`, the JSON input of one call of a review."""
        oracle = self._oracle
        for token in sorted(find_canaries(json.dumps(data))):
            oracle.counts["canaries in a review"] += 1
            if oracle.canaries[token].is_erasure_finished:
                oracle.violations.append(f"erased: {token} reappeared in a review: {oracle.canaries[token]}")
        subject = find_canaries(" ".join(data["erased"])) - find_canaries(data.get("now_reads", ""))
        if unexpected := subject - self.erasure.subject_canaries:
            oracle.violations.append(f"lost: a review treats {sorted(unexpected)} as erased content")

        texts = {record["text"] for record in data["records"]}
        groups_by_text = defaultdict(set)
        for record in self.records:
            if record.text in texts:
                groups_by_text[record.text].add((record.workspace, record.user, record.audience))
        oracle.counts["reviewed records"] += len(data["records"])
        # An excerpt, or a text that this erasure has corrected, matches no record of the snapshot.
        oracle.counts["reviewed records of unknown owner"] += len(texts - groups_by_text.keys())
        if not groups_by_text:
            return
        if not (common_groups := set.intersection(*groups_by_text.values())):
            oracle.violations.append(f"leak: one review call has several owners or audiences: {groups_by_text}")
            return
        _, user, _ = min(common_groups)
        reviewed_texts = self._reviewed_texts[user, frozenset(subject)]
        reviewed_texts |= texts
        if len(reviewed_texts) > MAX_RECORDS_PER_REVIEW:
            oracle.violations.append(f"unbounded: one review has {len(reviewed_texts)} records of {user}")

    def _check_removals(self, new_keys):
        erasure = self.erasure
        for record in erasure.required_records:
            if record.key in new_keys:
                self._add_violation("erased: step 1 did not remove", record)
            elif record.kind == "answer":
                self._erased_answer_labels.add(_get_label(record))
        is_erasure = erasure != ExpectedErasure()
        for record in self.records:
            if record.kind == "digest":
                continue
            if record.key in new_keys:
                if is_erasure and (identity := (record.kind, record.id)) not in self._surviving_ids:
                    self._surviving_ids.add(identity)
                    self._oracle.counts["records that outlasted an erasure"] += 1
            elif not erasure.allows_removal(record):
                self._add_violation("lost: nothing allowed the removal of", record)
            elif record.kind == "entry":
                self._oracle.revoke_team_grants(record.parent_ids[0])

    def _check_addition(self, record):
        if record.kind not in ("fact", "entry"):
            return
        if record.is_learned and self.undone_turn_ids.intersection(record.parent_ids):
            self._add_violation("undone: learning restored", record)
        elif not record.is_learned and record.text not in self.allowed_fact_texts:
            self._add_violation("unapproved: no request or button allowed", record)

    def _check_sources(self, added_records):
        """Check that the sources of each model-written one of `added_records` lead to every canary in it."""
        records_by_id, records_by_conversation = defaultdict(list), defaultdict(list)
        for record in self.records:
            for record_id in {record.id, record.display_id}:
                records_by_id[record_id].append(record)
            records_by_conversation[record.container].append(record)
        for record in added_records:
            # The sources of a shared copy were checked with its original, and may have been erased since.
            identity = (record.kind, record.text, record.container if record.kind in BOT_KINDS else record.at)
            if record.kind not in ("answer", "fact", "entry", "reminder") or identity in self._traced_texts:
                continue
            self._traced_texts.add(identity)
            inputs = [parent for parent_id in record.parent_ids for parent in records_by_id[parent_id]]
            if record.sources is None:
                if record.kind == "answer" or not any(record.text in parent.text for parent in inputs):
                    self._add_violation("sources: there are none for", record)
                continue
            inputs += (
                source
                for source_id in record.sources["records"].split()
                for source in records_by_id[source_id]
                if source.user == record.user or source.kind == "entry"
            )
            if since := record.sources["since"]:
                messages = records_by_conversation[record.sources["conversation"] or record.conversation]
                inputs += (each for each in messages if since <= each.at <= record.at and each.id != record.id)
            self._oracle.counts["canaries traced through sources"] += len(record.canaries)
            if untraced := record.canaries - collect_canaries(inputs):
                self._add_violation(f"sources: none leads to {sorted(untraced)} in", record)

    def _add_violation(self, description, record):
        self._oracle.violations.append(f"{description} {record!r:.1500}")


def _get_label(answer):
    return ANSWER_LABEL_PATTERN.match(answer.text)[0]
