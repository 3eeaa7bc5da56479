"""soundfile's audio files."""

from typing import Any, BinaryIO

from mpdata.process.descriptors import locate
from mpdata.process.kinds import KINDS, HandleKind, Recipe, closed_file, require_read_only
from mpdata.process.kinds.attributes import keeping_attributes
from mpdata.process.kinds.sound_seeks import is_exact, open_exact

SUFFIXES = (
    *(".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".mp2", ".aif", ".aiff", ".aifc"),
    *(".au", ".snd", ".caf", ".w64", ".rf64", ".sph", ".nist", ".voc", ".ircam", ".svx", ".8svx"),
    *(".avr", ".paf", ".pvf", ".sds", ".wve", ".xi"),
)


@KINDS.register
class Sound(HandleKind):
    label = "sound file"
    classes = openers = ("soundfile.SoundFile",)
    reads_from = ("name",)  # This is a file object, if the sound was opened from one.
    suffixes = SUFFIXES
    opens_streams = True

    def open(self, source: str | BinaryIO) -> object:
        return open_exact(source)

    def recipe(self, sound: Any) -> Recipe:
        if sound.closed:
            return closed_file, ()
        require_read_only(sound.mode == "r")
        if not sound.seekable():
            raise OSError("it cannot seek, so there is no way to return to its position")
        source = sound.name
        if not hasattr(source, "read"):
            source = locate(source, source if isinstance(source, int) else None)
        if is_exact(sound):
            return keeping_attributes(sound, (open_exact, (source, sound.tell())))
        fields = ("samplerate", "channels", "subtype", "endian", "format")
        options = {name: getattr(sound, name) for name in fields if sound.format == "RAW"}
        return keeping_attributes(sound, (sound_file, (source, options, sound.tell())))

    def file_name(self, sound: Any, inner: list[object]) -> str | None:
        return None if sound.closed else str(sound.name)


def sound_file(source: str | BinaryIO, options: dict[str, object], position: int) -> object:
    import soundfile

    if hasattr(source, "seek"):
        source.seek(0)
    sound = soundfile.SoundFile(source, **options)
    if position:
        sound.seek(position)
    return sound
