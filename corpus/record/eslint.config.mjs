// Lint rules for the JavaScript clients.
import js from "@eslint/js";

// Undefined names are left to tsc, which knows Node's globals.
export default [js.configs.recommended, { rules: { "no-undef": "off" } }];
