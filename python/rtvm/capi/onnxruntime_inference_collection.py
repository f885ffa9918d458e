from rtvm._binding import IOBinding
from rtvm._session import InferenceSession
from rtvm._values import OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue"]
