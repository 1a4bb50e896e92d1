"""Interception leaves each client working as it does without it."""

import ssl
import subprocess
import threading

import pytest
from shop_service import Shop

HEAD = """
import asyncio, gzip, os, ssl, urllib.request
import aiohttp, boto3, httpx, requests, urllib3
from evalledger import agent, environment
URL = os.environ["SHOP_URL"]

def s3(url, **options):
    return boto3.Session("dummy", "dummy", region_name="us-east-1").client(
        "s3", endpoint_url=url, **options
    )

def aio(method, path, read="json", **options):
    async def main():
        async with aiohttp.ClientSession() as s, s.request(method, URL + path, **options) as got:
            try:
                return await getattr(got, read)()
            except aiohttp.ContentTypeError:
                return "no JSON"
    return asyncio.run(main())
"""
CASES = """
def cases(trial):
    tags, zipped = [("X-Tag", "a"), ("X-Tag", "b")], URL + "/orders/A1?zipped=1"
    asking = urllib.request.Request(zipped, headers={"Accept-Encoding": "gzip"})
    return [
        s3(URL).get_object(Bucket="echo", Key="a.gz")["Body"].read().hex(),
        urllib.request.urlopen(URL + "/echo/b.gz").read().hex(),
        gzip.decompress(urllib.request.urlopen(asking).read()).decode(),
        gzip.decompress(requests.get(zipped, stream=True).raw.read()).decode(),
        gzip.decompress(aio("GET", "/echo/c.gz", "read", auto_decompress=False)).decode(),
        urllib3.request("GET", URL + "/echo/d.gz").json(),
        requests.post(URL + "/echo", data=iter(["a", "bc"])).json(),
        "Date" in requests.get(zipped).headers,
        aio("GET", "/tags"),
        aio("GET", "/tags", "text", headers=tags),
        httpx.get(URL + "/tags", headers=tags).text,
        aio("POST", "/echo", data=b"aaa", compress="gzip"),
    ]
"""


@pytest.fixture(autouse=True)
def no_metadata_service(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def test_clients_get_what_they_get_outside_a_run(project, shop):
    project.write("a.py", HEAD + CASES)
    exec(HEAD + CASES, bare := {})

    project.record("a.py:cases", name="recorded")
    project.run("a.py:cases")

    assert project.outputs("recorded") == project.outputs() == [bare["cases"](None)]


def test_a_compressed_body_does_not_hide_a_credential(project, shop, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "opaque-4f9a77c1d2")
    get = 'urllib.request.urlopen(URL + "/echo/a.gz?q=" + os.environ["SHOP_TOKEN"])'
    project.write("a.py", HEAD + f"def get(trial): return len(gzip.decompress({get}.read()))")

    project.record("a.py:get", name="recorded")
    project.run("a.py:get")

    assert project.outputs("recorded") == project.outputs() != [None]
    assert b'"coded":""' in project.stored_bytes()


def test_an_allowed_host_cannot_redirect_aiohttp_to_a_live_write(project, shop):
    project.write("evalledger.toml", '[network]\nallow = ["127.0.0.1"]')
    other = shop.url.replace("127.0.0.1", "localhost")
    code = HEAD + f"def hop(trial): return aio('POST', '/moved?to={other}/echo/N')"
    project.write("a.py", code)
    project.record("a.py:hop")
    project.write("a.py", code.replace("/N", "/M"))

    assert project.run("a.py:hop").unreplayable == 1
    assert [path for _, path in shop.requests] == ["/moved", "/echo/N", "/moved"]


REDIRECTED = """
USUAL = "https://127.0.0.1:1"
@environment(isolated=True)
def world(trial):
    trial.world.redirect(USUAL, os.environ["OWN_URL"])
    yield

@agent(environment=world)
def secure(trial):
    context = ssl.create_default_context(cafile="cert.pem")
    context.load_cert_chain("cert.pem", "key.pem")
    config = boto3.session.botocore.config.Config(client_cert=("cert.pem", "key.pem"))
    got = s3(USUAL, verify="cert.pem", config=config).get_object(Bucket="echo", Key="a")
    return [
        got["ResponseMetadata"]["HTTPStatusCode"],
        requests.get(USUAL + "/echo", verify="cert.pem", cert=("cert.pem", "key.pem")).status_code,
        urllib.request.urlopen(USUAL + "/echo", context=context).status,
    ]
"""


def test_a_redirect_keeps_tls_settings_and_its_failure_is_not_the_agents(
    project, shop, monkeypatch
):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=shop"
    make += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(make.split(), check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="cert.pem")
    context.load_cert_chain("cert.pem", "key.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    project.write("a.py", HEAD + REDIRECTED)
    with Shop() as own:
        own.socket = context.wrap_socket(own.socket, server_side=True)
        threading.Thread(target=own.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("OWN_URL", f"https://{own.host}")
        project.run("a.py:secure", tools="live", name="up")
        own.shutdown()

    down = project.run("a.py:secure", tools="live")

    assert project.outputs("up") == [[200, 200, 200]]
    assert "could not be reached" in down.examples["errored"]
