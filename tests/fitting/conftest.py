import pytest
import tokenizers


@pytest.fixture(scope="session")
def backend():
    """Reads the word `w7` as id 7."""
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(2000)}, unk_token="w0"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    backend.enable_truncation(8)
    return backend
