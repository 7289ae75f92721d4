"""Who may ask `evalpipe serve`, and for which files."""

import json
import socket
import socketserver
import ssl
import subprocess
import threading
from select import select
from urllib.parse import quote

import pytest
from playwright.sync_api import expect
from web_fixtures import Site, judged_run

TOKEN = "a+token/of+enough&length=="


class TlsProxy(socketserver.ThreadingTCPServer):
    """Ends TLS on loopback, and passes each byte on to the site."""

    daemon_threads = True

    def __init__(self, site, folder):
        super().__init__(("127.0.0.1", 0), None)
        key, certificate = folder / "key.pem", folder / "certificate.pem"
        options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=localhost"
        subprocess.run(["openssl", "req", *options.split(), "-keyout", key, "-out", certificate], check=True)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(certificate, key)
        self.port, self.url = int(site.url.split(":")[-1]), f"https://localhost:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def finish_request(self, request, _):
        with (
            self.tls.wrap_socket(request, server_side=True) as browser,
            socket.create_connection(("127.0.0.1", self.port)) as site,
        ):
            while ready := select([browser, site], [], [])[0]:
                if not (data := ready[0].recv(1 << 16)):
                    return
                (site if ready[0] is browser else browser).sendall(data)

    def handle_error(self, *_):
        """A browser drops connections that it opened in advance."""


def test_another_site_can_neither_read_nor_trigger(evalpipe):
    site = Site(evalpipe)
    assert "default-src 'none'" in site.ask("/").headers["content-security-policy"]
    site.ask("/", host="localhost:1234")
    for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test"):
        site.ask("/", status=403, host=host)
    feedback = {"trace_id": "tr-1", "value": True}
    for origin in ("http://other.test", "null", "http://127.0.0.1:1"):
        site.ask("/api/feedback", feedback, 403, origin=origin)
    site.ask("/", status=403, sec_fetch_site="cross-site", sec_fetch_dest="iframe")
    site.ask("/api/feedback", feedback, 415, content_type="text/plain")
    site.ask("/api/feedback", feedback, origin=site.url)


def test_any_address_but_loopback_needs_a_token(evalpipe):
    assert "EVALPIPE_TOKEN" in evalpipe("serve", "--host", "0.0.0.0", "--port", 0, code=2).stderr
    site = Site(evalpipe, env={"EVALPIPE_TOKEN": TOKEN})
    site.ask("/?token=wrong", status=401, authorization="Bearer wrong", cookie="evalpipe=" + "0" * 64)
    assert "Bearer" in json.loads(site.ask("/api/feedback", {}, 401).text)["error"]
    for scheme in ("Bearer", "bearer"):
        site.ask("/", authorization=f"{scheme} {TOKEN}")


def test_a_pasted_token_leads_to_the_page_asked_for_and_signs_nobody_out(evalpipe, page):
    first, second = (Site(evalpipe, env={"EVALPIPE_TOKEN": TOKEN + item}) for item in "12")
    page.goto(f"{first.url}/feedback?q=late&token={TOKEN}1")
    assert page.url == f"{first.url}/feedback?q=late"
    page.goto(f"{second.url}//review?token={quote(TOKEN, safe='')}2")
    assert page.url == f"{second.url}/review"
    page.goto(first.url)
    expect(page.locator("h1")).to_have_text("Runs")


def test_a_reviewer_works_through_a_tls_proxy(evalpipe, mock_model, page):
    run = judged_run(evalpipe, mock_model(), rows=2)["id"]
    with TlsProxy(Site(evalpipe, env={"EVALPIPE_TOKEN": TOKEN}), evalpipe.folder) as proxy:
        assert page.goto(proxy.url).status == 401
        page.goto(f"{proxy.url}/review?run={run}&token={TOKEN}")
        page.click("text=Make the queue")
        page.fill("[name=reviewer]", "a")
        page.keyboard.press("Enter")
        page.click(".choices >> text=4")
        expect(page.locator("#done")).to_contain_text("1 of 2")
        assert page.url.startswith(proxy.url)
        proxy.shutdown()


@pytest.mark.parametrize("name", ["../outside.csv", "link.csv", ".hidden.csv", "{folder}/outside.csv"])
def test_no_file_outside_the_project_is_read(evalpipe, name):
    outside = evalpipe.write("outside.csv", "response\nnot for the browser\n")
    project = evalpipe.write("project/.hidden.csv", outside.read_text()).parent
    (project / "link.csv").symlink_to(outside)
    text = Site(evalpipe, cwd=project).ask("/new?data=" + name.format(folder=evalpipe.folder)).text
    assert "the project has no file" in text and "not for the browser" not in text


def test_a_signal_ends_the_server(evalpipe):
    site = Site(evalpipe)
    assert "cannot listen" in evalpipe("serve", "--port", site.url.split(":")[-1], code=2).stderr
    site.process.terminate()
    assert site.process.wait(60) == 143
