"""The lists of a product page, and the audience of an item."""
