"""What tests that share a store rely on in the loopback servers."""

from tests.loopback.server import Server


def test_no_two_servers_get_the_same_port():
    # Linux chooses among some 7,000 ports, so a few hundred servers would all but surely repeat one.
    urls = []
    for _ in range(400):
        server = Server()
        server.server_close()
        urls.append(server.url)
    assert len(set(urls)) == len(urls)
