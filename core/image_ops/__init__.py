"""Operations on batches of images: validation, color, filters, tiles and progress."""
