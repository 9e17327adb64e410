"""What `lowtide cc` does with a command. clang's driver turns the command into jobs, and Lowtide runs those."""
