import pytest

from stepwatch.github.api import Api, ApiError
from stepwatch.github.models import Comment
from tests.github.stand_in.server import REPOSITORY, Fault, Reply

COMMENTS = "issues/1/comments"


def post(api, body="Hello"):
    api.create(COMMENTS, {"body": body}, lambda: list(api.items(COMMENTS, Comment)))


def test_a_listing_follows_its_pages(github, api):
    for number in range(250):
        github.add_comment(1, str(number))
    assert [each.body for each in api.items(COMMENTS, Comment)] == list(map(str, range(250)))
    assert len(github.requests) == 3


def test_the_token_does_not_follow_a_page_to_another_host(github, api):
    elsewhere = {"Link": f'<{github.blob_url("page")}>; rel="next"'}
    github.faults.append(Fault("GET", Reply([], headers=elsewhere)))
    with pytest.raises(ApiError, match="another host"):
        list(api.items(COMMENTS, Comment))


def test_polling_asks_only_whether_anything_changed(github, api):
    github.add_comment(1, "first")
    assert list(api.items(COMMENTS, Comment)) == list(api.items(COMMENTS, Comment)) != []
    github.add_comment(1, "second")
    assert len(list(api.items(COMMENTS, Comment))) == 2
    assert [status for _, status in github.requests] == [200, 304, 200]


@pytest.mark.parametrize(
    ("status", "retry_after", "reset_in_s", "wait_s"),
    [(403, "7", 900, 7), (429, None, 900, 901), (403, None, None, 60), (429, None, None, 60)],
)
def test_a_rate_limit_is_waited_out(github, api, status, retry_after, reset_in_s, wait_s):
    headers = {"retry-after": retry_after} if retry_after else {}
    if reset_in_s:
        reset = int(github.clock.now()) + reset_in_s
        headers |= {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(reset)}
    github.faults.append(
        Fault("POST", Reply({"message": "API rate limit exceeded"}, status, headers))
    )
    post(api)
    assert github.clock.sleeps == [wait_s]
    assert len(github.comments[1]) == 1


@pytest.mark.parametrize("had_its_effect", [True, False])
def test_a_post_whose_answer_is_lost_is_made_once(github, api, had_its_effect):
    github.faults.append(Fault("POST", Reply(b"Bad gateway", 502), after=had_its_effect))
    post(api)
    assert len(github.comments[1]) == 1


def test_a_read_only_token_is_told_so_at_once(github, api):
    github.tokens["token"] = {"pull-requests": "read"}
    with pytest.raises(ApiError, match=r"403: Resource not accessible.*`permissions`"):
        post(api)
    assert not github.clock.sleeps and not github.comments


def test_an_oversized_body_is_refused(api):
    with pytest.raises(ApiError, match="422"):
        post(api, "x" * 65_537)


def test_a_server_that_is_down_is_given_up_on(github):
    api = Api(github.api_url, REPOSITORY, "token", github.clock)
    github.close()
    with pytest.raises(ApiError, match="did not answer"):
        list(api.items(COMMENTS, Comment))
    assert github.clock.sleeps == [2, 4, 8, 16]


def test_a_download_is_bounded_and_leaves_the_token_behind(github, api):
    path = f"actions/artifacts/{github.add_artifact(1, 'name', b'12345')['id']}/zip"
    assert api.download(path, 5) == b"12345"
    with pytest.raises(ApiError, match="over 4 bytes"):
        api.download(path, 4)
