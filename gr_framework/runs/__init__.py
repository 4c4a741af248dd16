"""One run: the runner, its folder, tracking, and the commands that read a finished one."""
