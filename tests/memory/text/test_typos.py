import pytest

from memory.text.typos import MAX_COMPARED_TOKENS, TypoFixes


@pytest.mark.parametrize(
    ("old_message", "new_message", "text", "expected_text"),
    [
        ("I live in Prais", "I live in Paris", "Lives in Prais", "Lives in Paris"),
        ("teh wiki is on teh VPN", "the wiki is on the VPN", "teh wiki is on teh VPN", "the wiki is on the VPN"),
        ("room 4, floor 4", "room 4, floor 5", "Sits in room 4 on floor 4", "Sits in room 4 on floor 5"),
        ("I use Postgre", "I use Postgres", "Uses Postgre, not Postgres", "Uses Postgres, not Postgres"),
        ("Я живу в Масква", "Я живу в Москва", "Живёт в Масква", "Живёт в Москва"),
        ("我住在北经市", "我住在北京市", "住在北经市", "住在北京市"),
        ("path is a.b*c", "path is a.b+c", "a.b*c", "a.b+c"),
    ],
)
def test_small_change_is_applied(old_message, new_message, text, expected_text):
    assert TypoFixes.from_edit(old_message, new_message).apply_to(text) == expected_text


@pytest.mark.parametrize(
    ("old_message", "new_message", "text"),
    [
        ("I have a cat", "I have a HIV", "Has a cat"),
        ("I have a dog", "I have a sick dog", "Has a dog"),
        ("I have a dog", "I have a dog", "Has a dog"),
        ("my cat", "my car", "Likes catalogs"),
        ("a", "b", "Has a dog"),
        (f"Prais {'x ' * MAX_COMPARED_TOKENS}a", f"Paris {'x ' * MAX_COMPARED_TOKENS}b", "Lives in Prais"),
    ],
    ids=["new word", "added word", "no edit", "part of a word", "no context", "too long"],
)
def test_other_change_is_not_applied(old_message, new_message, text):
    assert TypoFixes.from_edit(old_message, new_message).apply_to(text) == text
