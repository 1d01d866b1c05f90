class DebugRecorder:
    def __init__(self, origins, edges):
        self.is_wanted = False
