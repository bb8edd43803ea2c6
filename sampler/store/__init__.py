"""Where rows and tables live: in memory, mapped from a folder, or shared out among ranks. Nothing above asks which."""
