"""What a member decides with a button after a reply has ended: an approval, an Undo, or erasing what is withheld."""
