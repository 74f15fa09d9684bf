// The polling loop, and what the page shows when it fails: the outage banner or the sign-in form.

import { RequestError, getToken, setToken } from "./api.js";
import { getElement, updateChildren } from "./dom.js";

const POLL_INTERVAL_MS = 1000;
const UNAUTHORIZED_STATUS = 401;
// A longer header gets status 400, which does not lead back to the sign-in form.
const TOKEN_PATTERN = /^[!-~]{1,1024}$/;

const main = document.querySelector("main");

export async function pollForever(refreshPage) {
  let updateTime = null;
  for (;;) {
    try {
      await refreshPage();
      updateTime = new Date();
      showState("live", "Live");
    } catch (error) {
      if (!(error instanceof RequestError)) reportError(error);
      if (error.status === UNAUTHORIZED_STATUS) {
        await requestToken();
        continue;
      }
      const age = updateTime ? ` The data below is from ${updateTime.toLocaleString()}.` : "";
      showState("unreachable", "Unreachable", `${error.message}${age} Retrying…`);
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
    if (document.hidden) await waitForEvent(document, "visibilitychange");
  }
}

function showState(state, label, outageMessage = "") {
  getElement("connection").className = `badge ${state}`;
  updateChildren(getElement("connection"), label);
  updateChildren(getElement("outage"), outageMessage);
  getElement("outage").hidden = !outageMessage;
  getElement("login").hidden = state !== "locked";
  main.classList.toggle("outdated", state === "unreachable");
}

async function requestToken() {
  showState("locked", "Signed out");
  main.hidden = true;
  getElement("login-error").textContent = getToken() ? "The coordinator refused this token." : "";
  getElement("token").focus();
  for (;;) {
    await waitForEvent(getElement("login"), "submit");
    const token = getElement("token").value.trim();
    getElement("login").reset();
    if (TOKEN_PATTERN.test(token)) return setToken(token);
    getElement("login-error").textContent = "A token has at most 1,024 ASCII characters, and no spaces.";
  }
}

function waitForEvent(target, type) {
  return new Promise((resolve) => target.addEventListener(type, resolve, { once: true }));
}

getElement("login").addEventListener("submit", (event) => event.preventDefault());
