"""`read_file` shows images, and none of them can break a later request."""

import base64
import io
import random

import pytest
from PIL import Image as Pillow

from mini_agent import Image, ToolMessage
from mini_agent.model_client import allowance
from mini_agent.tools import images
from tests.support.rules import images_in
from tests.support.server import Reply, failure, read

GUARDED = pytest.mark.threat("unusable-image")
RED = (255, 0, 0)


def save(path, kind="PNG", size=(40, 20), **options):
    Pillow.new("RGB", size, RED).save(path, kind, **options)


def opened(result):
    (image,) = result.images
    picture = Pillow.open(io.BytesIO(base64.b64decode(image.data)))
    assert picture.get_format_mimetype() == image.media_type
    assert picture.size == (image.width, image.height)
    return picture


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP"])
async def test_the_bytes_decide_and_not_the_name(tools, workspace, kind):
    save(workspace / "a.txt", kind)
    (workspace / "a.png").write_text("words")
    result = await tools(read("a.txt"))
    assert result.content == f"[{kind} image, 40x20 pixels.]"
    assert opened(result).getpixel((5, 5)) == pytest.approx(RED, abs=3)
    assert await tools.ok(read("a.png")) == "words"


async def test_a_large_photograph_is_scaled_and_compressed(tools, workspace):
    noise = random.Random(0).randbytes(2000 * 500 * 4)
    Pillow.frombytes("RGBA", (2000, 500), noise).save(workspace / "a.png", compress_level=0)
    result = await tools(read("a.png"))
    assert result.content == "[PNG image, 2000x500 pixels, shown at 1568x392.]"
    assert opened(result).format == "JPEG"


async def test_it_is_turned_upright_and_loses_its_metadata(tools, workspace):
    exif = Pillow.Exif()
    exif[274], exif[315] = 6, "the artist"
    save(workspace / "a.jpg", "JPEG", exif=exif)
    picture = opened(await tools(read("a.jpg")))
    assert picture.size == (20, 40)
    assert not picture.getexif()


async def test_sixteen_bit_grey_and_animations(tools, workspace):
    Pillow.new("I;16", (4, 4), 0x8000).save(workspace / "grey.png")
    save(workspace / "a.gif", "GIF", save_all=True, append_images=[Pillow.new("RGB", (40, 20))])
    assert opened(await tools(read("grey.png"))).getpixel((0, 0)) == (128, 128, 128)
    assert "first frame only" in await tools.ok(read("a.gif"))


@GUARDED
async def test_a_damaged_image_is_an_error_without_an_image(tools, workspace):
    save(workspace / "a.png")
    (workspace / "a.png").write_bytes((workspace / "a.png").read_bytes()[:50])
    result = await tools(read("a.png"))
    assert (result.is_error, result.images) == (True, ())
    assert "damaged" in result.content


@GUARDED
@pytest.mark.parametrize("limit", ["MAX_PIXELS", "MAX_FILE_BYTES"])
async def test_a_huge_image_is_refused(tools, workspace, monkeypatch, limit):
    monkeypatch.setattr(images, limit, 10)
    save(workspace / "a.png")
    assert "cannot be shown" in await tools.error(read("a.png"))


async def test_a_pdf_is_said_to_be_one(tools, workspace):
    (workspace / "a.pdf").write_text("%PDF-1.7\n1 0 obj")
    assert "PDF, which read_file cannot read" in await tools.error(read("a.pdf"))


def test_an_image_is_sent_again_after_a_resume_but_not_printed(agent, server, workspace):
    save(workspace / "a.png")
    server.script(read("a.png"), "Red.", "Still red.")
    events = agent("--json", "look").events
    (workspace / "a.png").unlink()
    agent("--continue", "again")
    assert len(images_in(server.requests[-1]["messages"])) == 1
    (result,) = (event for event in events if event.get("role") == "tool")
    assert result["images"] == [{"media_type": "image/png", "width": 40, "height": 20}]


@GUARDED
@pytest.mark.parametrize(
    "refusal",
    [failure(400, message="content: not a string"), failure(500)],
    ids=["400", "500"],
)
def test_a_server_that_takes_no_images(agent, server, workspace, refusal):
    save(workspace / "a.png")
    script = [read("a.png"), read("."), "Done.", "Resumed."]
    server.script(*[lambda body: refusal if images_in(body["messages"]) else script.pop(0)] * 6)
    assert agent("--retries", 0, "look").out == "Done.\n"
    assert "cannot see it" in server.results()[0]["content"]
    assert agent("--continue", "again").out == "Resumed.\n"


@pytest.mark.parametrize(
    "trouble",
    [[failure(429, retry_after=0)], [failure(500, retry_after=0)] * 2],
    ids=["429", "500"],
)
def test_other_trouble_costs_no_image(agent, server, workspace, trouble):
    save(workspace / "a.png")
    server.script(read("a.png"), *trouble, read("."), failure(500, retry_after=0), "Done.")
    assert agent("look").code == 0
    assert len(images_in(server.requests[-1]["messages"])) == 1


@GUARDED
def test_only_the_newest_images_are_sent(agent, server, workspace):
    save(workspace / "a.png")
    server.script(Reply(*(read("a.png") for _ in range(allowance.MAX_IMAGES + 2))), "Done.")
    agent("look")
    has_image = [isinstance(result["content"], list) for result in server.results()]
    assert has_image == [False] * 11 + [True] * 11


@GUARDED
def test_nor_are_images_sent_in_an_error_or_past_the_size_of_a_body():
    image = Image("image/png", "x" * (allowance.MAX_IMAGE_BYTES // 2 + 1), 1, 1)
    results = [ToolMessage(name, "", name == "c", images=(image,)) for name in "abc"]
    allowed = allowance.Allowance(1).allowed(results)
    assert [len(result.images) for result in allowed] == [0, 1, 0]
