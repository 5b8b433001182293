// VS Code's client for `ltdsl lsp`.
const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const server = { command: workspace.getConfiguration("ltdsl").get("path"), args: ["lsp"] };
  client = new LanguageClient("ltdsl", server, { documentSelector: [{ language: "ltm" }] });
  return client.start();
};

exports.deactivate = () => client?.stop();
