import {registerShard} from './shard.js';

registerShard(1);
