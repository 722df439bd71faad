// Opens each kind of stream to the pod `web` with Kubernetes' client for JavaScript.

import { PassThrough, Readable } from "node:stream";
import { Attach, Exec, KubeConfig, PortForward } from "@kubernetes/client-node";

const config = new KubeConfig();
config.loadFromDefault();
const pod = [process.env.NAMESPACE, "web"];

// The first match of `pattern` in what a stream carries.
async function read(stream, pattern) {
  let text = "";
  for await (const chunk of stream.iterator({ destroyOnReturn: false })) {
    text += chunk;
    if (pattern.test(text)) break;
  }
  return text.match(pattern)?.[0] ?? text;
}

// An input that stays open.
function typing(text) {
  const input = new PassThrough();
  input.write(text);
  return input;
}

{
  const out = new PassThrough();
  const err = new PassThrough();
  // tr ends only when its input is closed.
  const command = ["sh", "-c", 'tr a-z A-Z; echo "[$0]" >&2; exit 3', "a b&c"];
  const status = await new Promise((resolve, reject) =>
    new Exec(config).exec(...pod, "app", command, out, err, Readable.from(["typed\n"]), false, resolve).catch(reject),
  );
  console.log("exec:", await read(out, /\w+/), await read(err, /\[.*\]/), status.details.causes[0].message);
}
{
  const screen = Object.assign(new PassThrough(), { rows: 43, columns: 132 });
  const command = ["sh", "-c", "until stty size 2>&1 | grep 43; do sleep 0.1; done"];
  await new Exec(config).exec(...pod, "app", command, screen, null, typing(""), true);
  console.log("terminal:", await read(screen, /.*(?=\r)/));
}
{
  const out = new PassThrough();
  await new Attach(config).attach(...pod, "shell", out, null, typing("echo process $$\n"), false);
  console.log("attach:", await read(out, /.*(?=\n)/));
}
{
  const out = new PassThrough();
  await new PortForward(config).portForward(...pod, [8080], out, null, typing("GET / HTTP/1.0\r\n\r\n"));
  console.log("forward:", await read(out, /^web$/m));
}
{
  const err = new PassThrough();
  await new PortForward(config).portForward(...pod, [9], new PassThrough(), err, typing(""));
  console.log("closed port:", await read(err, /(?<=connection )refused/));
}
process.exit();
