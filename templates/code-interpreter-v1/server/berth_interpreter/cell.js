// Rewrites a cell as an async function. What it declares at its top level becomes global, so that later cells
// see it and may declare it again, and its last expression is returned. Every line keeps its number.
'use strict';
const acorn = require('/usr/share/nodejs/acorn');

const SYNTAX = { ecmaVersion: 'latest', allowAwaitOutsideFunction: true, allowImportExportEverywhere: true };

function namesIn(pattern) {
  switch (pattern?.type) {
    case 'Identifier':
      return [pattern.name];
    case 'ObjectPattern':
      return pattern.properties.flatMap((property) => namesIn(property.value ?? property));
    case 'ArrayPattern':
      return pattern.elements.flatMap(namesIn);
    default:
      return pattern ? namesIn(pattern.left ?? pattern.argument) : [];
  }
}

class Rewriter {
  names = [];
  hoisted = '';
  edits = [];

  constructor(code) {
    this.code = code;
  }

  // Edits are made in the order of the text.
  replace(start, end, text) {
    const newlines = this.code.slice(start, end).replace(/[^\n]/g, '');
    this.edits.push({ start, end, text: text + newlines });
  }

  VariableDeclaration(node) {
    this.replace(node.start, node.start + node.kind.length, ';void (');
    for (const { id, init, end } of node.declarations) {
      this.names.push(...namesIn(id));
      if (!init && node.kind !== 'var') this.replace(end, end, ' = undefined');
    }
    this.replace(node.declarations.at(-1).end, node.end, ');');
  }

  // Under its own name it would hide the global from the functions beside it.
  FunctionDeclaration({ id }) {
    this.names.push(id.name);
    this.hoisted += `${id.name} = Object.defineProperty(${id.name}$cell, 'name', { value: '${id.name}' });`;
    this.replace(id.end, id.end, '$cell');
  }

  ClassDeclaration(node) {
    this.names.push(node.id.name);
    this.replace(node.start, node.start, `;${node.id.name} = `);
    this.replace(node.end, node.end, ';');
  }

  ImportDeclaration(node) {
    const module = `(await import(${node.source.raw}))`;
    const assignments = node.specifiers.map(({ type, local, imported }) => {
      this.names.push(local.name);
      if (type === 'ImportNamespaceSpecifier') return `${local.name} = ${module};`;
      return `${local.name} = ${module}[${JSON.stringify(imported?.name ?? imported?.value ?? 'default')}];`;
    });
    this.replace(node.start, node.end, `;${assignments.join('') || `${module};`}`);
  }

  ExportNamedDeclaration(node) {
    this.replace(node.start, node.declaration?.start ?? node.end, ';');
    if (node.declaration) this[node.declaration.type](node.declaration);
  }

  returnValue(node) {
    const end = this.code[node.end - 1] === ';' ? node.end - 1 : node.end;
    this.replace(node.start, node.start, ';return (');
    this.replace(end, node.end, ');');
  }

  text() {
    let text = '';
    let from = 0;
    for (const edit of this.edits) {
      text += this.code.slice(from, edit.start) + edit.text;
      from = edit.end;
    }
    return `async () => {${this.hoisted}${text}${this.code.slice(from)}\n}`;
  }
}

// Gives the function's source, and the globals that it assigns to.
exports.rewrite = (code) => {
  const rewriter = new Rewriter(code.replace(/^#!/, '//'));
  const { body } = acorn.parse(rewriter.code, SYNTAX);
  for (const node of body) rewriter[node.type]?.(node);
  if (body.at(-1)?.type === 'ExpressionStatement') rewriter.returnValue(body.at(-1));
  return { source: rewriter.text(), names: rewriter.names };
};
