"""`lowtide explain`: compiles a file while listening in, and shows what each pass did to each line."""
