// Fetches the page again every two seconds, with the key if there is one. The key comes from the
// form or from `#key=...`, and stays in this tab.
const find = (selector) => document.querySelector(selector);

async function refresh() {
  if (location.hash.startsWith("#key=")) {
    sessionStorage.apiKey = location.hash.slice("#key=".length);
    history.replaceState(null, "", location.pathname);
  }
  try {
    // A header cannot hold every character, and no key has one of the others.
    const key = sessionStorage.apiKey?.replace(/[^!-~]/g, "");
    const reply = await fetch(location.pathname, { headers: key ? { "x-api-key": key } : {} });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    // Text that is being selected stays where it is.
    if (reply.ok && getSelection().isCollapsed) find("main").replaceWith(page.querySelector("main"));
    find("#gone").hidden = reply.ok;
  } catch {
    find("#gone").hidden = false;
  }
}

find("form").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.apiKey = find("input").value;
  refresh();
};

(async function repeat() {
  if (!document.hidden) await refresh();
  setTimeout(repeat, 2000);
})();
