"""Operations on pixels that all algorithms share."""
