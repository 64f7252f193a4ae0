#!/usr/bin/env node
import { main } from '../dist/src/ui/main.js';

await main(import.meta.url);
