"""Samples of the languages that a member writes."""

from memory.text.languages import list_language_samples

ENGLISH = [f"Where is the report for week {number}?" for number in range(50)]
GERMAN = ["Ich suche die Rechnung", "Ich brauche die Scheidung", "Wo finde ich die Liste"]
INDONESIAN = ["tolong ringkas file ini dong sekarang", "kapan batas kirim laporan ini ya", "siapa yang punya akun ini"]


def test_each_language_gets_a_sample_without_content_words():
    assert list_language_samples([*ENGLISH, *GERMAN, *INDONESIAN]) == ["die ich", "ini"]


def test_english_and_a_single_foreign_message_get_none():
    assert list_language_samples([*ENGLISH, GERMAN[0]]) == []
