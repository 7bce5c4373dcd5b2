"""The page in a headless Chromium, and /metrics, which tells of the same rig."""

import base64
import json
import os
import re
import signal

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import browser as chromium
from support import tiny_vocabulary
from support.ollama_files import Image
from support.programs import ROOT, Motley, wait_until
from support.puppet import cue, write_puppet
from support.tiny_encoder import EncoderSpec, png, random_pixels, write_encoder

KEY = "sesame"
THOUGHT = "The user wants *tea*."
ANSWER = "## Tea\n\n你好，**世界**！\n\n```python\nif hot:\n\tpour(2)\n```"
MARKUP = '<img src="bait" onerror="hit=1"><script>hit=1</script> [a](javascript:hit=1) ![b](bait)'
SCRIPTS = {
    "tea": f"{THOUGHT}\n</think>\n\n{ANSWER}",
    "markup": f"{MARKUP}\n</think>\n\n{MARKUP}",
}


@pytest.fixture(scope="module")
def puppet(module_motley, tmp_path_factory):
    path = write_puppet(tmp_path_factory.mktemp("puppet") / "puppet.gguf", SCRIPTS)
    return module_motley.serve(path, "-t", 1, "--alias", "<i>puppet</i>")


@pytest.fixture(scope="module")
def mixed(tiny_model):
    """Four layers on two cards, of which the second is hot, and a CPU. It reads images."""
    with Motley("p100,p104") as motley:
        for folder, name, degrees in [(0, "nvme", 70), (1, "coretemp", 48), (2, "coretemp", 55)]:
            sensor = motley.home / f"sys/class/hwmon/hwmon{folder}"
            sensor.mkdir(parents=True)
            (sensor / "name").write_text(f"{name}\n")
            (sensor / "temp1_input").write_text(f"{degrees}000\n")
        model = tiny_model("qwen35", layers=4).path
        yield motley.serve(
            tiny_vocabulary.copy_with_markup(model, motley.home / "model.gguf"),
            *("--mmproj", write_encoder(EncoderSpec(), motley.home / "mmproj.gguf").path),
            *("--image-min-tokens", 1, "--image-max-tokens", 16, "--mmproj-on", "cuda:0"),
            *("--devices", "cuda:0,cuda:1,cpu", "-ts", "2,1,1", "-c", 128, "-t", 1, "-n", 3),
            *("--alias", 'a "mixed" one'),
            env={"MOTLEY_VIRTUAL_NVML": "hot:1", "MOTLEY_SYSFS": str(motley.home / "sys")},
        )


@pytest.fixture(scope="module")
def stores():
    """A server of two models that needs a key."""
    with Motley() as motley:
        for name in ("first", "second"):
            path = write_puppet(motley.home / f"{name}.gguf", {name: f"</think>I am {name}."})
            Image(model=path.read_bytes()).store(motley.home / "ollama", f"library/{name}/latest")
        yield motley.serve("--api-key", KEY, "-t", 1)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if chromium.PROGRAM is None:
        pytest.skip("neither chromium-headless-shell nor google-chrome is installed")
    with chromium.Browser(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


@pytest.fixture
def tab(browser):
    yield browser
    assert browser.faults() == []


@pytest.fixture
def page(tab, puppet):
    tab.open(puppet.url)
    tab.wait_for("#model-name:not(:empty)")
    return tab


def say(tab, text):
    turns = len(tab.texts(".answer"))
    tab.click("#draft")
    tab.type(text)
    tab.press_enter()
    tab.wait_for(f".answer[aria-busy=false]:nth-child({2 * turns + 2})")
    assert tab.texts("#problem") == []


def chats(tab):
    return [json.loads(each["postData"]) for each in tab.requests() if each["method"] == "POST"]


def draft(tab):
    return tab.run('return $("#draft").value')


def test_only_a_client_that_asks_for_html_gets_the_page(puppet):
    for accept, gets_page in {
        "*/*": False,
        "application/json": False,
        "text/html;q=0, */*": False,
        "text/html,application/xhtml+xml,*/*;q=0.8": True,
        "application/json, TEXT/HTML ; q=0.5": True,
    }.items():
        reply = puppet.http.get("/", headers={"Accept": accept})
        assert reply.text.startswith("<!doctype html>" if gets_page else "Ollama is running"), (
            accept
        )
        assert "Accept" in reply.headers["Vary"]
    assert puppet.http.head("/").status_code == 200


def test_the_files_come_out_of_the_program_unchanged_and_no_others_do(puppet):
    for path in (ROOT / "coordinator/api/page").iterdir():
        reply = puppet.http.get(f"/page/{path.name}")
        if path.suffix in (".js", ".css", ".svg", ".html"):
            assert reply.content == path.read_bytes()
        else:
            assert reply.status_code == 404
    assert puppet.http.get("/page/..%2Fhttp.h").status_code == 404


def test_a_chat_shows_markdown_folds_reasoning_and_calls_only_its_server(page, puppet):
    say(page, "Tea?")
    assert page.texts(".content h2, .content strong") == ["Tea", "世界"]
    assert page.texts(".content pre") == ["if hot:\n\tpour(2)"]
    assert re.match(r"\d+ tokens · [\d.]+ tokens/s", page.texts(".answer footer")[0])
    assert page.texts(".answer details em") == []
    page.click(".answer summary")
    assert page.wait_for(".answer details em") == ["tea"]

    say(page, "More?")
    assert chats(page)[1]["messages"] == [
        {"role": "user", "content": "Tea?"},
        {"role": "assistant", "content": ANSWER, "reasoning_content": THOUGHT},
        {"role": "user", "content": "More?"},
    ]
    page.click("#new-chat")
    say(page, "Again")
    assert len(chats(page)[2]["messages"]) == 1
    assert all(each["url"].startswith(puppet.url) for each in page.requests())


def test_markup_from_a_model_a_user_or_a_name_stays_text(page):
    say(page, MARKUP + cue("markup"))
    page.click(".answer summary")
    assert page.wait_for(".answer details p") == page.texts(".content p") == [MARKUP]
    assert page.texts(".question") == [MARKUP + cue("markup")]
    assert page.texts("#model-name, #rig h2") == ["<i>puppet</i>"] * 2
    assert page.run('return [window.hit, $$("#turns :is(img, script, a)").length]') == [None, 0]
    assert not any("bait" in each["url"] for each in page.requests())
    # The policy would also stop a script of the page's that tried.
    assert (
        page.run('try { $("#turns").innerHTML = "x" } catch (e) { return e.name }') == "TypeError"
    )
    page.events.clear()


def test_enter_within_an_input_method_does_not_send(page):
    page.click("#draft")
    page.call("Input.imeSetComposition", text="nihao", selectionStart=5, selectionEnd=5)
    page.call("Input.dispatchKeyEvent", type="rawKeyDown", key="Enter", windowsVirtualKeyCode=13)
    page.type("你好")
    # Safari's comes after the composition has ended.
    page.call("Input.dispatchKeyEvent", type="rawKeyDown", key="Enter", windowsVirtualKeyCode=229)
    page.press_enter(shift=True)
    assert (chats(page), draft(page)) == ([], "你好\n")
    say(page, "世界")
    assert chats(page)[0]["messages"] == [{"role": "user", "content": "你好\n世界"}]


def test_stopping_before_any_answer_gives_the_message_back(page, puppet):
    [worker] = puppet.workers()
    os.kill(worker, signal.SIGSTOP)
    try:
        page.click("#draft")
        page.type("Tea?")
        page.press_enter()
        page.wait_for("#stop")
        page.click("#stop")
        page.wait_for("#send")
    finally:
        os.kill(worker, signal.SIGCONT)
    assert (draft(page), page.texts("#turns > *")) == ("Tea?", [])


def test_a_stream_is_drawn_as_it_comes_wherever_its_bytes_are_cut(page):
    events = [{"choices": [{"delta": {"content": text}}]} for text in ("```\n你", "好")]
    stream = ": keep-alive\n\n" + "".join(
        f"data: {json.dumps(each, ensure_ascii=False)}\r\n\r\n" for each in events
    )
    seen = page.run(
        """const { readEvents } = await import("./page/api.js");
        const answer = new (await import("./page/answer.js")).Answer();
        const bytes = new ReadableStream({ start(out) {
          for (const byte of new TextEncoder().encode(stream)) out.enqueue(Uint8Array.of(byte));
          out.close();
        }});
        const texts = [], buttons = new Set();
        for await (const data of readEvents(bytes)) {
          answer.add(JSON.parse(data));
          await new Promise(requestAnimationFrame);
          texts.push(answer.node.querySelector("code").textContent);
          buttons.add(answer.node.querySelector("button"));
        }
        return [texts, buttons.size]""",
        stream=stream,
    )
    assert seen == [["你", "你好"], 1]


RENDERINGS = {
    "*a* **b** ***c*** ~~d~~": "<p><em>a</em> <strong>b</strong> <em><strong>c</strong></em> "
    "<del>d</del></p>",
    "**注意：**这里": "<p><strong>注意：</strong>这里</p>",
    "snake_case_name, 2 * 3 * 4, **open": "<p>snake_case_name, 2 * 3 * 4, **open</p>",
    r"`<b>*x*` ``a`b`` \*c\*": "<p><code>&lt;b&gt;*x*</code> <code>a`b</code> *c*</p>",
    r"\(a*b*c\), $\{x*y*z\}$; $5 *or* $6": r"<p>\(a*b*c\), $\{x*y*z\}$; $5 <em>or</em> $6</p>",
    "a\r\nb\r\n\r\n---": "<p>a\nb</p><hr>",
    "> a\n> > b": "<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote>",
    "3. a\n  - b\n\n4. c": "<ol><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ol>",
    "- a\n\t- b": "<ul><li><p>a</p><ul><li><p>b</p></li></ul></li></ul>",
    "|a|b|\n|-|-:|\n|1|x\\|y|": "<div><table><thead><tr><th>a</th><th>b</th></tr></thead>"
    "<tbody><tr><td>1</td><td>x|y</td></tr></tbody></table></div>",
    "See http://127.0.0.1/a.": "<p>See <a>http://127.0.0.1/a</a>.</p>",
    "![a *cat*](http://127.0.0.1/a)": "<p><a>a <em>cat</em></a></p>",
    "[a](data:text/html,x) [b](/health)": "<p>[a](data:text/html,x) [b](/health)</p>",
}


def test_markdown(page):
    rendered = page.run(
        """const { renderMarkdown } = await import("./page/markdown.js");
        return texts.map((text) => renderMarkdown(text).map((node) => node.outerHTML).join(""))""",
        texts=list(RENDERINGS),
    )
    without_attributes = [re.sub(r' \w+="[^"]*"', "", each) for each in rendered]
    assert without_attributes == list(RENDERINGS.values())


def test_any_text_renders_to_known_elements_and_keeps_its_words(page):
    pieces = [*"*_~`>-|[]()\\#\t\"'/ \n\n", "```", "```c\n", "1. ", "- ", "|-|\n", "<b>", "/*", "Q"]
    tags = page.run(
        """const { renderMarkdown } = await import("./page/markdown.js");
        let seed = 1;
        const piece = () => pieces[(seed = (seed * 48271) % 2147483647) % pieces.length];
        const some = (length, make) => Array.from({ length }, make);
        const texts = some(1000, () => some(40, piece).join(""));
        const tags = new Set();
        for (const text of [...texts, ...["> ", "- ", "[", "*a ", "`"].map((s) => s.repeat(2e4))]) {
          const root = document.createElement("div");
          root.append(...renderMarkdown(text));
          for (const node of root.querySelectorAll("*")) tags.add(node.localName);
          // Only what follows a fence's language may go.
          const count = (s) => s.split("Q").length;
          if (!/```|~~~/.test(text) && count(root.textContent) !== count(text)) throw Error(text);
        }
        return [...tags]""",
        pieces=pieces,
    )
    known = "blockquote button code del div em figcaption figure h1 h2 h3 hr li ol p pre span"
    assert {"li", "pre", "em"} <= set(tags)
    assert set(tags) <= {
        *known.split(),
        "strong",
        "table",
        "tbody",
        "td",
        "th",
        "thead",
        "tr",
        "ul",
    }


def test_an_image_is_sent_and_a_refused_one_comes_back(tab, mixed, puppet, tmp_path):
    image = png(random_pixels(2, 3))
    (tmp_path / "cat.png").write_bytes(image)
    (tmp_path / "cat.txt").write_text("miaow")
    tab.open(mixed.url)
    tab.choose_files("#files", tmp_path / "cat.png", tmp_path / "cat.txt")
    assert "cat.txt cannot be attached" in tab.wait_for("#problem")[0]
    say(tab, "1")
    url = "data:image/png;base64," + base64.b64encode(image).decode()
    assert chats(tab)[0]["messages"][0]["content"] == [
        {"type": "image_url", "image_url": {"url": url}},
        {"type": "text", "text": "1"},
    ]
    assert tab.run('return $(".question img").naturalWidth') > 0

    tab.open(puppet.url)
    tab.choose_files("#files", tmp_path / "cat.png")
    tab.wait_for("#attachments img")
    tab.click("#send")
    assert "--mmproj" in tab.wait_for("#problem")[0]
    assert len(tab.texts("#attachments img")) == 1


def test_it_asks_for_the_key_and_chats_with_the_chosen_model(tab, stores):
    tab.open(stores.url)
    for key, reason in [("wrong", "needs a key"), (KEY, "refused that key")]:
        wait_until(lambda: reason in "".join(tab.texts("#key-reason")), reason)  # noqa: B023
        tab.type(key)
        tab.press_enter()
    tab.wait_for("#model")
    assert "No model is loaded" in tab.texts("#rig")[0]
    for name in ("second", "first"):
        tab.run('$("#model").value = name', name=f"{name}:latest")
        say(tab, "Who?")
    assert tab.texts(".content") == ["I am second.", "I am first."]
    wait_until(lambda: tab.texts("#rig h2") == ["first:latest", "second:latest"], "the map")
    assert not any(KEY in each["url"] for each in tab.requests())


def test_the_map_shows_each_device_and_link(tab, mixed):
    tab.open(mixed.url)
    assert tab.wait_for(".device h3") == ["cuda:0", "cuda:1", "cpu"]
    assert tab.texts(".device h3 + p") == ["40 °C", "91 °C", "55 °C"]
    held = 'return $$(".layers").map((bar) => [...bar.children].map((i) => +i.matches(".held")))'
    assert tab.run(held) == [[1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    first, second, _ = tab.texts(".device")
    assert "P100" in first and re.search(r"Memory[\d.]+ .iB of [\d.]+ GiB", first)
    assert "throttled by heat" in second and "throttled" not in first
    assert tab.texts(".link .row p:first-child") == ["cuda:0 → cuda:1", "cuda:1 → cpu"]

    tab.open(mixed.url, width=390)
    assert tab.texts(".device") == []
    tab.click("#show-rig")
    assert len(tab.wait_for(".device")) == 3
    assert tab.run("return document.documentElement.scrollWidth") == 390


def test_the_bottleneck(page):
    def device(name, stage, load, **more):
        return {"name": name, "stage": stage, "load": load, "part": "layers"} | more

    hot = {"throttling": "throttled by heat"}
    cases = [
        ([device("a", 0, 0)], {"running": 0}, "Idle.", []),
        ([device("a", 0, 0.2), device("b", 1, 0.7)], {}, "Bottleneck: b, busy 70%", [1]),
        ([device("a", 0, 0.48), device("b", 1, 0.5)], {}, "No bottleneck", []),
        ([device("a", 0, 0.9), device("b", 0, 0.9)], {}, "Bottleneck: a with b", [0, 1]),
        ([device("a", 0, 0.9), device("b", 0, 0.9, **hot)], {}, "b, throttled by heat.", [1]),
        ([device("a", 0, 0.1), device("b", -1, 0.9, part="images")], {}, "Bottleneck: b", [1]),
        (
            [device("a", 0, 0.2), device("b", 1, 0.7), device("c", 0, 0.9, part="experts")],
            {},
            "Bottleneck: b",
            [1],
        ),
        (
            [device("a", 0, 0.1), device("b", 1, 0.2)],
            {"links": [{"transport": "grpc"}], "waiting": 2},
            "only 30% of the time. The network may be the limit. Requests wait",
            [],
        ),
    ]
    for devices, more, text, blamed in cases:
        model = {"devices": devices, "links": [], "running": 1, "waiting": 0} | more
        verdict = page.run(
            'return (await import("./page/bottleneck.js")).findBottleneck(model)', model=model
        )
        assert text in verdict["text"] and verdict["blamed"] == blamed, verdict


def scrape(server, **options):
    """Returns each series' samples, as read by Prometheus's own client."""
    series = {}
    for family in text_string_to_metric_families(server.http.get("/metrics", **options).text):
        for sample in family.samples:
            assert family.type == ("counter" if sample.name.endswith("_total") else "gauge")
            series.setdefault(sample.name, []).append(sample)
    return series


def values(series, name):
    return [sample.value for sample in series[name]]


def test_metrics_count_a_request_on_every_stage_and_link(mixed, tiny_model):
    def settled():
        series = scrape(mixed)
        steps = values(series, "llamacpp:n_decode_total")
        return values(series, "motley_stage_steps_total") == steps * 3 and series

    wait_until(settled, "the workers' reports")
    before = scrape(mixed)
    mixed.post("/completion", prompt=[5, 6, 7, 8, 9], n_predict=3, ignore_eos=True)
    wait_until(settled, "the workers' reports")
    after = scrape(mixed)
    row_bytes = 4 * tiny_model("qwen35", layers=4).spec.width
    for name, growth in {
        "llamacpp:prompt_tokens_total": [5],
        "llamacpp:tokens_predicted_total": [3],
        "motley_requests_total": [1],
        "motley_stage_rows_total": [7] * 3,
        "motley_link_messages_total": [3] * 2,
        "motley_link_bytes_total": [7 * row_bytes] * 2,
    }.items():
        pairs = zip(values(before, name), values(after, name), strict=True)
        assert [new - old for old, new in pairs] == growth, name
    assert values(after, "motley_stage_layers") == [2, 1, 1]
    assert values(after, "motley_worker_temperature_celsius") == [40, 91, 55]
    assert values(after, "motley_worker_throttled") == [0, 1]
    assert after["llamacpp:requests_processing"][0].labels == {}
    link = {"model": 'a "mixed" one', "cargo": "activations", "workers": "1,2", "transport": "shm"}
    assert after["motley_link_bytes_total"][1].labels == link

    manual = (ROOT / "docs/page.md").read_text()
    assert [name for name in after if f"`{name}`" not in manual] == []


def test_metrics_of_the_stores_need_the_key_and_name_the_model(stores):
    assert [stores.http.get(path).status_code for path in ("/metrics", "/rig")] == [401, 401]
    key = {"Authorization": f"Bearer {KEY}"}
    body = {"model": "first", "prompt": "a", "n_predict": 1}
    assert stores.http.post("/completion", json=body, headers=key).status_code == 200
    samples = scrape(stores, headers=key)["llamacpp:tokens_predicted_total"]
    assert {each.labels["model"]: each.value for each in samples}["first:latest"] >= 1
