"""Operations on the warehouse that involve no experiment: stored features, repair and SQL."""
