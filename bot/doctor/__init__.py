"""The checks of `tactful doctor`. None of them spends money or modifies stored memory."""
