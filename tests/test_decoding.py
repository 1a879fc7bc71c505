"""Containers, orientation and HTTP sources, without a model."""

import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from builders import blotches
from servers import Files, FilesWithoutHead, FilesWithoutLength, serving

from ssdcli import SsdError
from ssdcli.inference import live, sources
from ssdcli.inference.opencv_decoder import OpenCvDecoder
from ssdcli.inference.urls import path_or_url

pytestmark = pytest.mark.filterwarnings("error::FutureWarning", "error::DeprecationWarning")
PIXELS = np.asarray(blotches(0, (96, 64)))
FORMATS = {
    "mp4": "libx264",
    "mkv": "libx264",
    "avi": "mpeg4",
    "ts": "libx264",
    "m2ts": "mpeg2video",
    "mpg": "mpeg1video",
    "vob": "mpeg2video",
    "wmv": "wmv2",
    "flv": "flv",
}


def write_video(name, codec="libx264", frame_count=50, configure=None, audio_seconds=0, **options):
    with av.open(name, "w", options=options) as container:
        stream = container.add_stream(codec, 25)
        stream.cctx.width, stream.cctx.height, stream.cctx.gop_size = 96, 64, 5
        if configure:
            configure(stream)
        if audio_seconds:
            audio = container.add_stream("pcm_s16le", 48000, layout="mono")
            silence = av.AudioFrame.from_ndarray(
                np.zeros((1, 48000 * audio_seconds), np.int16), "s16", "mono"
            )
            silence.sample_rate, silence.pts = 48000, 0
            container.mux(audio.encode(silence))
        for index in range(frame_count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(PIXELS, index, 1))))
        container.mux(stream.drain())
    return Path(name)


def open_video(source, note=print):
    return sources.open_video(path_or_url(source), 1, note)


@pytest.fixture(params=["pyav", "opencv"])
def each_decoder(request, monkeypatch):
    monkeypatch.setattr(live, "RETRY_SECONDS", 0)
    if request.param == "opencv":  # as in the light install
        for module in sources, live:
            monkeypatch.setattr(module, "open_decoder", OpenCvDecoder.open_source)


@pytest.mark.parametrize("suffix", FORMATS)
def test_damage_is_reported_in_every_container(suffix):
    path = write_video(f"a.{suffix}", FORMATS[suffix], **{"movflags": "faststart"} if suffix == "mp4" else {})
    assert [frame.number for frame in open_video(path)] == list(range(50))
    content = path.read_bytes()
    end = len(content) * 2 // 3 + 99  # inside a packet
    start = len(content) // 3
    for damaged in content[:end], content[:start].ljust(end, b"\0") + content[end:]:
        path.write_bytes(damaged)
        with pytest.raises(SsdError, match="damaged or cut short"):
            list(open_video(path))


def test_silent_audio_that_outlasts_the_video_is_no_damage(each_decoder):
    assert len(list(open_video(write_video("a.mkv", audio_seconds=4)))) == 50


def test_concatenated_transport_streams_are_no_damage():
    path = write_video("a.ts")
    path.write_bytes(path.read_bytes() * 2)
    assert [frame.time for frame in open_video(path)] == [index / 25 for index in range(100)]


def test_opencv_notes_missing_frames(monkeypatch):
    monkeypatch.setattr(sources, "open_decoder", OpenCvDecoder.open_source)
    path, notes = write_video("a.mkv"), []
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert 0 < len(list(open_video(path, notes.append))) < 50 and "trimmed or truncated" in notes[0]


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_the_display_matrix_is_applied(degrees, is_mirrored):
    def configure(stream):
        stream.set_display_rotation(degrees, hflip=is_mirrored)
        stream.cctx.sample_aspect_ratio = Fraction(2)

    video = open_video(write_video("a.mp4", frame_count=1, configure=configure))
    (frame,) = video
    expected = np.rot90(PIXELS, degrees // 90)[:, :: -1 if is_mirrored else 1]
    assert np.abs(frame.pixels.astype(int) - expected).mean() < 12
    assert video.decoder.sample_aspect_ratio == (Fraction(1, 2) if degrees % 180 else 2)


def test_a_drawn_video_keeps_the_sample_aspect_ratio(ssd):
    write_video("a.mp4", frame_count=1, configure=lambda x: setattr(x.cctx, "sample_aspect_ratio", 2))
    ssd("detect", "a.mp4", "--draw=drawn")
    with av.open("drawn/a.mp4.detected.mp4") as container:
        assert container.streams.video[0].sample_aspect_ratio == 2


@pytest.mark.parametrize("handler", [FilesWithoutHead, FilesWithoutLength])
def test_a_recording_on_a_server_is_read_once(handler, each_decoder):
    write_video("a.ts")
    with serving(handler) as server:
        assert [frame.number for frame in open_video(f"http://{server.host}/a.ts")] == list(range(50))


def test_a_live_playlist_loses_no_frame_and_ends_with_its_end_tag(each_decoder):
    write_video("a.m3u8", frame_count=45, hls_time="0.6", hls_list_size="0")
    playlist = Path("a.m3u8").read_text()
    Path("a.m3u8").write_text(playlist.replace("#EXT-X-ENDLIST", ""))
    with serving(Files) as server:
        video, times = open_video(f"http://{server.host}/a.m3u8"), []
        Path("a.m3u8").write_text(playlist)
        for frame in video:
            times.append(frame.time)
            time.sleep(0.001)  # slower than the decoder, faster than the frame rate
    assert video.is_live and times == [index / 25 for index in range(45)]
