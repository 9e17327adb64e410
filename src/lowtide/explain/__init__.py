"""Implements `lowtide explain`, which records a compile and shows what each pass did to each line."""
