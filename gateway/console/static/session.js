// Keeps this tab in step with the browser's session. Every page has it, the sign-in page too.
"use strict";

// The link that `serve` prints has its token in the fragment, which reaches no server or log.
function signInFromLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  const here = location.pathname + location.search;
  history.replaceState(null, "", here);
  const form = Object.assign(document.createElement("form"), { method: "post", action: "/sign-in" });
  const next = location.pathname === "/sign-in" ? "/" : here;
  for (const [name, value] of Object.entries({ token, next })) {
    form.append(Object.assign(document.createElement("input"), { type: "hidden", name, value }));
  }
  document.body.append(form);
  form.submit();
}

// Makes the answer to a refused form an ordinary page, which Back and Reload do not send again.
history.replaceState(null, "", location.href);
addEventListener("hashchange", signInFromLink);
signInFromLink();

const otherTabs = new BroadcastChannel("signed out");
if (document.getElementById("main")) {
  otherTabs.onmessage = () => location.reload();
  addEventListener("pageshow", (event) => event.persisted && location.reload());
} else if (location.pathname !== "/sign-in") {
  otherTabs.postMessage("");
}
