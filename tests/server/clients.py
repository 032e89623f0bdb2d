"""The server as users run it, under the `openai` library and Prometheus's parser. Usage: clients.py BUILD_FOLDER"""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import unittest
import urllib.request
from pathlib import Path

import openai
from prometheus_client.parser import text_string_to_metric_families

BUILD = Path(sys.argv.pop(1))
SERVELAB = BUILD / "servelab"
DATA = Path(__file__).resolve().parent.parent / "data"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SKIPPED = 77

os.environ["HF_HUB_CACHE"] = str(BUILD / "tests" / "hub-cache")
os.environ["no_proxy"] = ",".join(filter(None, [os.environ.get("no_proxy", os.environ.get("NO_PROXY")), "127.0.0.1"]))


def run(*words, **options):
    return subprocess.run([SERVELAB, *map(str, words)], capture_output=True, text=True, timeout=120, **options)


@contextlib.contextmanager
def serving(*flags, program=SERVELAB):
    """Gives a client, and afterwards checks that SIGTERM ends the server well."""
    command = [program, "serve", "--port", "0", "--api-key", "key", *map(str, flags)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = ""
            while not (address := re.search(r" at (http://127\.0\.0\.1:\d+)\n", said)):
                line = server.stderr.readline()
                assert line, said
                said += line
            with openai.OpenAI(base_url=address[1] + "/v1", api_key="key", max_retries=0) as client:
                yield client
                server.send_signal(signal.SIGTERM)
                assert server.wait(60) == 0, server.stderr.read()
        finally:
            server.kill()


def metrics(client):
    with urllib.request.urlopen(str(client.base_url.join("/metrics"))) as reply:
        families = text_string_to_metric_families(reply.read().decode())
        return {sample.name: sample.value for family in families for sample in family.samples}


class SmolLM2(unittest.TestCase):
    flags = ("--model", SMOLLM2, "--threads", "1", "--quant", "fp32")

    @classmethod
    def setUpClass(cls):
        probe = run("tokenize", "--model", SMOLLM2, "--input", "-", input="")
        if probe.returncode == 1:  # The hub is out of reach.
            raise unittest.SkipTest(probe.stderr)
        cls.client = cls.enterClassContext(serving(*cls.flags, "--cache-memory", "256MiB"))

    def generate(self, *flags):
        return run("generate", *self.flags, *flags, check=True).stdout

    def test_a_chat_gets_the_answer_of_generate_and_of_transformers(self):
        question = "What is the capital of France?"
        expected = self.generate("--chat", "--prompt", question)
        self.assertEqual(expected, (DATA / "expected" / "smollm2-135m-instruct.answer.txt").read_text())
        request = {"model": SMOLLM2, "messages": [{"role": "user", "content": question}], "temperature": 0}
        whole = self.client.chat.completions.create(**request)
        self.assertEqual((whole.choices[0].message.content, whole.choices[0].finish_reason), (expected, "stop"))
        *chunks, last = self.client.chat.completions.create(
            **request, stream=True, stream_options={"include_usage": True}
        )
        self.assertEqual("".join(chunk.choices[0].delta.content for chunk in chunks), expected)
        self.assertEqual(last.usage.completion_tokens, whole.usage.completion_tokens)
        self.assertEqual(len(chunks), whole.usage.completion_tokens)

    def test_a_sampled_completion_is_that_of_generate_with_the_same_seed(self):
        prompt = "Zoë wrote 日本語 on the"
        expected = self.generate("--prompt", prompt, "--max-tokens", 24, "--temperature", 0.8, "--seed", 5)
        request = {"model": SMOLLM2, "prompt": prompt, "max_tokens": 24, "temperature": 0.8, "seed": 5}
        first, second = self.client.completions.create(**request, n=2).choices
        self.assertEqual(first.text, expected)
        self.assertNotEqual(second.text, expected)
        chunks = self.client.completions.create(**request, stream=True)
        self.assertEqual("".join(chunk.choices[0].text for chunk in chunks), expected)

    def test_an_echo_gives_the_likelihoods_that_the_harness_got_from_transformers(self):
        cases = json.loads((DATA / "expected" / "lm_eval.json").read_text())
        prompts = [case["context"] + case["continuation"] for case in cases]
        reply = self.client.completions.create(
            model=SMOLLM2, prompt=prompts, echo=True, logprobs=1, max_tokens=1, temperature=0
        )
        for case, choice in zip(cases, reply.choices, strict=True):
            scored = slice(len(case["context"]), -1)
            logprobs, tops = choice.logprobs.token_logprobs[scored], choice.logprobs.top_logprobs[scored]
            self.assertAlmostEqual(sum(logprobs), case["loglikelihood"], delta=1e-3)
            greedy = all(logprob == max(top.values()) for logprob, top in zip(logprobs, tops, strict=True))
            self.assertEqual(greedy, case["greedy"])


class Simulated(unittest.TestCase):
    flags = ("--backend", "sim", "--device", "h100")

    def test_errors_become_the_librarys_own(self):
        with serving("qwen3.5-0.8b", *self.flags, "--served-model-name", "mine") as client:
            self.assertEqual([(model.id, model.root) for model in client.models.list()], [("mine", "qwen3.5-0.8b")])
            with self.assertRaises(openai.BadRequestError) as caught:
                tool = {"type": "function", "function": {"name": "f"}}
                client.chat.completions.create(model="mine", messages=[], tools=[tool], stream=True)
            self.assertEqual(caught.exception.param, "tools")
            self.assertRaises(openai.NotFoundError, client.completions.create, model="other", prompt="a")
            self.assertRaises(openai.AuthenticationError, client.with_options(api_key="wrong").models.list)

    def test_a_generated_binary_serves_its_own_combination(self):
        drafts = ("--drafter", "ngram", "--draft-tokens", 2, "--acceptance", "1,0")
        with serving(*self.flags, *drafts, program=BUILD / "bench" / "bench_sarathi_lru_int4") as client:
            model = client.models.list().data[0]
            self.assertEqual((model.engine["scheduler"], model.engine["quant"]), ("sarathi", "int4"))
            chunks = list(client.completions.create(model=model.id, prompt="a", max_tokens=21, stream=True))
            self.assertEqual([chunk.choices[0].finish_reason for chunk in chunks], [None] * 20 + ["length"])
            counts = metrics(client)
        self.assertEqual(counts["vllm:generation_tokens_total"], 21)
        self.assertEqual(counts["vllm:spec_decode_num_accepted_tokens_total"], 10)

    def test_a_recorded_trace_has_no_text_and_replays_with_the_same_hits(self):
        flags = (*self.flags, "--model", "qwen2.5-7b", "--cache", "lru")
        trace = Path(self.enterContext(tempfile.TemporaryDirectory())) / "served.jsonl"
        with serving(*flags, "--record-trace", trace) as client:
            for ending, salt, length in [("one", "pepper", 3), ("two", "pepper", 5), ("two", "other", 7)]:
                client.completions.create(
                    model="qwen2.5-7b",
                    prompt="A confidential preamble. " * 8 + ending * 20,
                    max_tokens=length,
                    user='team "a"',
                    extra_body={"cache_salt": salt, "priority": -2},
                )
            hits = metrics(client)["vllm:prefix_cache_hits_total"]
        self.assertEqual(hits, 48)  # The preamble's 200 bytes are 50 tokens, of which whole pages are shared.
        self.assertNotRegex(trace.read_text(), "confidential|pepper")
        first = json.loads(trace.read_text().splitlines()[1])
        self.assertEqual((first["timestamp"], first["tenant"], first["priority"]), (0, 'team "a"', -2))
        replay = run("bench", *flags, "--scheduler", "sarathi", "--trace", trace, "--result-filename", "-", check=True)
        result = json.loads(replay.stdout)
        self.assertEqual((result["total_input_tokens"], result["total_output_tokens"]), (3 * 65, 15))
        self.assertEqual(result["prefix_hit_tokens"], hits)

    def test_a_request_that_meets_a_stop_string_is_recorded_as_its_client_saw_it(self):
        trace = Path(self.enterContext(tempfile.TemporaryDirectory())) / "served.jsonl"
        with serving(*self.flags, "--model", "qwen2.5-7b", "--record-trace", trace) as client:
            for count in (1, 2, 3):
                reply = client.completions.create(
                    model="qwen2.5-7b", prompt="a", max_tokens=999, stop="e", extra_body={"session_id": "mine"}
                )
                _, *lines = map(json.loads, trace.read_text().splitlines())
                self.assertEqual((len(lines), lines[-1]["output_length"]), (count, reply.usage.completion_tokens))
        self.assertEqual(len({line["conversation"] for line in lines}), 1)
        self.assertEqual(len(trace.read_text().splitlines()), 4)

    def test_generation_config_gives_the_defaults_and_a_template_is_known_or_named(self):
        model = Path(self.enterContext(tempfile.TemporaryDirectory())) / "model"
        shutil.copytree(DATA / "tiny-qwen3.5", model)
        (model / "generation_config.json").write_text('{"temperature": 50, "top_k": 1, "max_new_tokens": 5}')
        (model / "chat_template.jinja").write_text("{{ messages }}")
        self.assertIn("--chat-format", run("serve", model, "--port", 0).stderr)
        with serving(model, "--threads", 1, "--cache-memory", "16MiB", "--chat-format", "chatml") as client:
            asked = {"model": str(model), "prompt": "The"}
            greedy = client.completions.create(**asked, temperature=0).choices[0].text
            self.assertEqual(client.completions.create(**asked).choices[0].text, greedy)
            self.assertNotEqual(client.completions.create(**asked, extra_body={"top_k": 0}).choices[0].text, greedy)
            chat = client.chat.completions.create(
                model=str(model), messages=[{"role": "user", "content": "Hi"}], extra_body={"ignore_eos": True}
            )
            self.assertEqual(chat.usage.completion_tokens, 5)
            self.assertEqual(client.models.retrieve(str(model)).id, str(model))

    def test_an_empty_key_in_the_environment_is_refused(self):
        refusal = run("serve", "--port", 0, *self.flags, env=os.environ | {"SERVE_API_KEY": ""})
        self.assertEqual(refusal.returncode, 2)
        self.assertIn("SERVE_API_KEY is empty", refusal.stderr)

    def test_what_cannot_be_served_is_refused_in_one_line(self):
        for flags, cause in [
            (("--api-key", ""), "empty key"),
            (("--cache", "lru+nothing"), "unknown"),
            (("--record-trace", BUILD / "absent" / "trace"), "cannot write"),
            (("--max-body-size", "0"), "--max-body-size"),
            (("qwen3.5-2b", "--model", "qwen3.5-9b"), "two models"),
        ]:
            refusal = run("serve", "--port", 0, *self.flags, *flags)
            self.assertEqual((refusal.returncode, refusal.stderr.count("\n")), (2, 1), refusal.stderr)
            self.assertIn(cause, refusal.stderr)


if __name__ == "__main__":
    outcome = unittest.main(exit=False, verbosity=2).result
    sys.exit(1 if not outcome.wasSuccessful() else SKIPPED if outcome.skipped else 0)
