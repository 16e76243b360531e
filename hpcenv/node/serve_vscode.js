// Serve VS Code to whoever has the job's secret, and to nobody else on the node.
//
// usage: node serve_vscode.js CODE_SERVER_ENTRY PRIVATE_FOLDER
//
// code-server takes no token in a URL. So it listens on a socket in the private folder, and the only open port is this
// guard's. The secret is in the file `secret` of the job's folder, since other users can read command lines.
// This is JavaScript because the node may have no Python outside a container, and code-server comes with Node.js.
"use strict";

const childProcess = require("child_process");
const crypto = require("crypto");
const fs = require("fs");
const http = require("http");
const net = require("net");
const path = require("path");

const [entry, run] = process.argv.slice(2);
const { HPCENV_JOB_DIR: jobFolder, HPCENV_ADDRESS: address, HPCENV_PORT: port } = process.env;
const plan = JSON.parse(fs.readFileSync(path.join(jobFolder, "vscode.json"), "utf8"));
const secret = fs.readFileSync(path.join(jobFolder, "secret"), "utf8").trim();
const socketPath = path.join(run, "server.sock");
// Cookies are shared by all ports of a host, and every tunnel ends on localhost.
const cookiePrefix = `hpcenv-${port}=`;

// Each job has its own settings for the terminal and Python. The user's settings are shared by all jobs.
function makeDataFolder() {
  const data = path.join(run, "data");
  fs.mkdirSync(path.join(data, "Machine"), { recursive: true });
  fs.writeFileSync(path.join(data, "Machine", "settings.json"), JSON.stringify(plan.settings, null, 4));
  fs.symlinkSync(path.join(plan.userData, "User"), path.join(data, "User"));
  return data;
}

function serverVariables() {
  // With those of the VS Code that the job was submitted from, code-server would open the folder there and exit.
  const inherited = Object.entries(process.env).filter(([name]) => !/^(VSCODE_|CODE_SERVER_)/.test(name));
  return {
    ...(plan.offline ? { EXTENSIONS_GALLERY: "{}" } : {}),
    ...Object.fromEntries(inherited),
    // VS Code makes more sockets there. The login node's folder is seldom on a compute node.
    XDG_RUNTIME_DIR: run,
    // Otherwise extensions get the variables of a login shell, which may have activated another environment.
    VSCODE_CLI: "1",
  };
}

function startServer() {
  // A file of its own, so that the user's settings for another code-server cannot open a port.
  const config = path.join(run, "config.yaml");
  fs.writeFileSync(config, "auth: none\n");
  const options = [
    `--config=${config}`,
    `--socket=${socketPath}`,
    "--socket-mode=600",
    `--user-data-dir=${makeDataFolder()}`,
    `--extensions-dir=${path.join(plan.userData, "extensions")}`,
    "--disable-telemetry",
    "--disable-update-check",
    // The browser would forget the answer with each job, since the port changes.
    "--disable-workspace-trust",
  ];
  const settings = { env: serverVariables(), stdio: "inherit" };
  return childProcess.spawn(process.execPath, [entry, ...options, plan.folder], settings);
}

function isSecret(text) {
  const hash = (value) => crypto.createHash("sha256").update(value).digest();
  return crypto.timingSafeEqual(hash(text), hash(secret));
}

function cookiesOf(request) {
  return (request.headers.cookie || "").split(";").map((cookie) => cookie.trim());
}

function hasCookie(request) {
  return cookiesOf(request).some((cookie) => cookie.startsWith(cookiePrefix) && isSecret(cookie.slice(cookiePrefix.length)));
}

// A page from another port of this host gets the cookie sent for it, so it is told apart by its origin.
function isAllowed(request) {
  const { origin, host } = request.headers;
  return hasCookie(request) && (!origin || origin.replace(/^https?:\/\//, "") === host);
}

// code-server can pass a request on to another port of the node, which must not see any job's secret.
function headersWithoutSecrets(request) {
  const others = cookiesOf(request).filter((cookie) => !cookie.startsWith("hpcenv-"));
  return { ...request.headers, cookie: others.join("; ") };
}

function answer(request, response) {
  const query = new URLSearchParams(request.url.split("?")[1] || "");
  if (query.getAll("token").some(isSecret)) {
    response.writeHead(303, { Location: "/", "Set-Cookie": `${cookiePrefix}${secret}; HttpOnly; SameSite=Lax; Path=/` });
    response.end();
    return;
  }
  if (!isAllowed(request)) {
    response.writeHead(403, { "Content-Type": "text/plain" });
    response.end("This VS Code needs the whole URL that `hpcenv serve` printed.\n");
    return;
  }
  const options = { socketPath, method: request.method, path: request.url, headers: headersWithoutSecrets(request) };
  const inner = http.request(options, (reply) => {
    response.writeHead(reply.statusCode, reply.headers);
    reply.on("error", () => response.destroy()).pipe(response);
  });
  inner.on("error", () => response.destroy());
  response.on("close", () => inner.destroy());
  request.pipe(inner);
}

function upgrade(request, client, firstBytes) {
  client.on("error", () => client.destroy());
  if (!isAllowed(request)) {
    client.end("HTTP/1.1 403 Forbidden\r\nConnection: close\r\nContent-Length: 0\r\n\r\n", () => client.destroy());
    return;
  }
  const headers = Object.entries(headersWithoutSecrets(request)).map(([name, value]) => `${name}: ${value}\r\n`);
  const inner = net.connect(socketPath);
  inner.write(`${request.method} ${request.url} HTTP/1.1\r\n${headers.join("")}\r\n`, "latin1");
  inner.write(firstBytes);
  inner.on("error", () => client.destroy());
  client.on("close", () => inner.destroy());
  client.setNoDelay(true);
  client.pipe(inner).pipe(client);
}

// No request may end the guard, and with it the user's editor.
function surviving(handler) {
  return (request, ...rest) => {
    try {
      handler(request, ...rest);
    } catch {
      request.socket.destroy();
    }
  };
}

// hpcenv takes any answer to mean that VS Code is ready, so the port opens only then.
function listenWhenReady() {
  const probe = http.get({ socketPath, path: "/healthz" }, (reply) => {
    reply.resume();
    console.log(`hpcenv: port ${port} needs the secret in the URL. code-server has no password, since its socket is private.`);
    http.createServer(surviving(answer)).on("upgrade", surviving(upgrade)).listen(Number(port), address);
  });
  probe.on("error", () => setTimeout(listenWhenReady, 200));
}

const server = startServer();
server.on("exit", (status) => process.exit(status === null ? 1 : status));
process.on("exit", () => server.kill());
for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"]) {
  process.on(signal, () => server.kill());
}
listenWhenReady();
