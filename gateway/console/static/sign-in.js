// The link that `serve` prints has its token in the fragment, which reaches no server or log.
function signInFromLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search);
  const [form] = document.forms;
  form.elements.token.value = token;
  form.submit();
}

addEventListener("hashchange", signInFromLink);
signInFromLink();
