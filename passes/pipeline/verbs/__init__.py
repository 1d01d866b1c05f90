"""What each verb does to a module. Commands, passes and the Python API all call these."""
